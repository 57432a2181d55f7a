"""Runs a fetcher in the worker processes that a `DataLoader` asks for."""

import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, get_worker_info


class Workers:
    """Each pass gives them tickets, and gets what `fetcher[ticket]` makes, in the same order."""

    def __init__(self, loader: Any, fetcher: Any) -> None:
        self._fetcher = fetcher
        self._is_persistent = loader.persistent_workers
        self._options = {
            "num_workers": loader.num_workers,
            "pin_memory": loader.pin_memory,
            "timeout": loader.timeout,
            "multiprocessing_context": loader.multiprocessing_context,
            "prefetch_factor": loader.prefetch_factor,
            "worker_init_fn": functools.partial(_start_worker, loader.worker_init_fn),
        }
        self._kept: Any = None
        self._user: Callable[[], Any] = lambda: None

    def run(self, tickets: Iterator[Any], seed: int) -> Iterator[Any]:
        # A pass inside another must not take that one's workers.
        keeps = self._is_persistent and self._user() is None
        loader = self._kept if keeps and self._kept is not None else self._make_loader(keeps)
        loader.sampler.tickets = tickets
        # The loader draws its workers' seed from this, and so not from the loop's generator.
        loader.generator.manual_seed(seed)
        results = _Results(iter(loader))
        if keeps:
            self._kept, self._user = loader, weakref.ref(results)
        return results

    def _make_loader(self, is_persistent: bool) -> Any:
        return DataLoader(
            self._fetcher,
            batch_size=None,
            sampler=_Tickets(),
            collate_fn=_unchanged,
            generator=torch.Generator(),
            persistent_workers=is_persistent,
            **self._options,
        )


class _Tickets:
    tickets: Iterator[Any]

    def __iter__(self) -> Iterator[Any]:
        return self.tickets


class _Results:
    """Unlike a persistent loader's own iterator, it lives only as long as its pass."""

    def __init__(self, iterator: Iterator[Any]) -> None:
        self._iterator = iterator

    def __iter__(self) -> "_Results":
        return self

    def __next__(self) -> Any:
        return next(self._iterator)


def pinned(batches: Iterator[Any]) -> Iterator[Any]:
    """For a loader with `pin_memory` and no workers."""
    if not torch.cuda.is_available():
        return batches
    return map(torch.utils.data._utils.pin_memory.pin_memory, batches)


def _unchanged(batch: Any) -> Any:
    return batch


def _start_worker(start: Callable[[int], None] | None, number: int) -> None:
    info = get_worker_info()
    # The program expects its own dataset there, and the object is frozen.
    object.__setattr__(info, "dataset", info.dataset.dataset)
    if start is not None:
        start(number)
