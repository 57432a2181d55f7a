"""The place in a loader that Accelerate has prepared, which reads one batch ahead of the loop."""

from collections.abc import Callable, Iterator
from typing import Any

from oarlock._frameworks.own_loader import IndexedPlace, StreamPlace, is_indexed, place_in
from oarlock._frameworks.patches import Patches
from oarlock._frameworks.places import Place, State


def place_in_any(loader: Any, accelerator: Any, patches: Patches) -> Place:
    if hasattr(loader, "base_dataloader"):
        return AcceleratePlace(loader, accelerator, patches)
    return place_in(loader, lambda: False, (accelerator.process_index, accelerator.num_processes))


class AcceleratePlace(Place):
    def __init__(self, loader: Any, accelerator: Any, patches: Patches) -> None:
        self._loader = loader
        self._is_following = False
        self._epoch = 0
        base = loader.base_dataloader
        batches = base._index_sampler
        is_dispatched = type(loader).__name__ == "DataLoaderDispatcher"
        # With tensor parallelism, fewer than all ranks have rows of their own.
        divider = batches if hasattr(batches, "process_index") else accelerator
        share = divider.process_index, divider.num_processes
        self._inner: Place
        if is_indexed(base) and not is_dispatched:
            self._inner = IndexedPlace(base, lambda: True, share, _whole_order_of(base, share[1]))
        else:
            for_all = is_dispatched and not loader.split_batches and loader.submesh_tp is None
            self._inner = StreamPlace(base, lambda: self._plain(), share, for_all)
        self._plain: Callable[[], Iterator[Any]] = base.__iter__
        patches.divert_iteration(base, self._iterate_base)

    def iterate(self, begin: Callable[[], Iterator[Any]] | None = None) -> Iterator[Any]:
        """`begin` is the loader's own `__iter__`, if that has been diverted."""
        self._epoch = self._loader.iteration
        self._is_following = True
        return iter(self._loader) if begin is None else begin()

    @property
    def is_spent(self) -> bool:
        """Whether the loop has had the last batch."""
        return bool(self._loader.end_of_dataloader)

    def deliver(self) -> None:
        self._inner.deliver()

    def end(self) -> None:
        self._inner.end()
        self._epoch = self._loader.iteration

    def describe(self) -> State:
        return {**self._inner.describe(), "epoch": self._epoch}

    def resume(self, own: State | None, first: State, ranks: int) -> None:
        self._epoch = self._loader.iteration = first["epoch"]
        self._inner.resume(own, first, ranks)

    def resume_at(self, batches: int) -> None:
        self._inner.resume_at(batches)

    def batches_left(self) -> int | None:
        return self._inner.batches_left()

    def _iterate_base(self, plain: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        self._plain = plain
        is_following, self._is_following = self._is_following, False
        return self._inner.iterate() if is_following else plain()


def _whole_order_of(base: Any, ranks: int) -> Callable[[int], Any] | None:
    batches = base.batch_sampler
    if type(batches).__name__ == "BatchSamplerShard" and batches.num_processes == ranks:
        batches = batches.batch_sampler
    elif ranks > 1:
        return None
    # Transformers has a batch sampler that finds each rank's rows by itself.
    return None if batches is None or hasattr(batches, "dp_size") else lambda _: batches
