"""The batches of a dataset that is read by index."""

from collections.abc import Iterator
from typing import Any

from oarlock import _core
from oarlock._generators import derive_seed
from oarlock.torch._fetching import Fetcher, SeededFetcher
from oarlock.torch._orders import Ticket
from oarlock.torch._workers import Workers, pinned


class IndexedBatches:
    """Loads what tickets name, with the dataset, the collating and the workers of a loader."""

    def __init__(self, loader: Any) -> None:
        parts = loader.dataset, loader.collate_fn, loader.batch_sampler is not None
        self._plain, self._seeded = Fetcher(*parts), SeededFetcher(*parts)
        self._workers = Workers(loader, self._seeded) if loader.num_workers else None
        self._pins = loader.pin_memory

    def read(self, tickets: Iterator[Ticket], seed: int, is_ahead: bool) -> Iterator[Any]:
        if self._workers is not None:
            return self._workers.run(tickets, derive_seed(seed, _core.world_rank()))
        # A save keeps the loop's generators, but not as they were before a batch that is ahead.
        fetch = self._seeded.fetch_among_other_draws if is_ahead else self._plain.__getitem__
        return pinned(map(fetch, tickets)) if self._pins else map(fetch, tickets)
