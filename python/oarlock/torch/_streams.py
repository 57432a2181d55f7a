"""The batches of an iterable dataset, which resumes by its `state_dict` or else by skipping."""

import base64
import collections
import copy
import itertools
import pickle
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch.utils.data import default_collate, default_convert, get_worker_info

from oarlock import _core, _generators, _rank_state
from oarlock._generators import derive_seed
from oarlock.data._passes import Reading
from oarlock.torch._held_generators import generators_of_dataset, seed_each
from oarlock.torch._orders import SameOnEveryRank, digest_of, seed_of_pass
from oarlock.torch._workers import Workers, pinned


class Place(NamedTuple):
    """How far one copy of the dataset has been read. Each worker has a copy."""

    rows: int = 0
    # The pickle of its `state_dict`.
    state: bytes | None = None
    # Of its first row, to see that a restart finds the same rows.
    digest: str | None = None


# A batch, the rows of all ranks in that step, and the place after them.
Step = tuple[Any, int, Place]


class StreamFetcher:
    """Reads one copy of the dataset. Every rank reads all its rows, and keeps its own share."""

    def __init__(self, loader: Any, rank: int, ranks: int) -> None:
        self.dataset = loader.dataset
        self._collate = loader.collate_fn
        self._size, self._drop_last = loader.batch_size, loader.drop_last
        self._rank, self._ranks = rank, ranks
        self._is_stateful = _has_exact_state(loader.dataset)
        self._steps: Iterator[Step] = iter(())

    def __getitem__(self, ticket: tuple[int, int, Place] | bool) -> Step | None:
        """In a worker: a tuple begins a pass, and it or True asks for a step."""
        if isinstance(ticket, tuple):
            epoch, seed, place = ticket
            self._steps = self.steps(epoch, seed, place, seeds_collating=True)
        return next(self._steps, None) if ticket else None

    def steps(self, epoch: int, seed: int, place: Place, seeds_collating: bool) -> Iterator[Step]:
        collating, steps = _generators.Private(seed), self._read(epoch, seed, place)
        may_draw = self._collate not in (default_collate, default_convert)
        if may_draw or get_worker_info() is None:
            steps = _generators.read_privately(steps, seed)
        else:
            # Nothing else draws in this process, and swapping the generators takes time.
            _generators.seed_all(seed)
        for own, count, after in steps:
            if not (seeds_collating and may_draw):
                yield self._collate(own), count, after
                continue
            with collating:
                _generators.seed_all(derive_seed(seed, after.rows, self._rank))
                batch = self._collate(own)
            yield batch, count, after

    def _read(self, epoch: int, seed: int, place: Place) -> Iterator[Step]:
        done, state, digest = place
        held = generators_of_dataset(self.dataset)
        iterator = self._begin(epoch, place, held, seed)
        wanted = (self._size or 1) * self._ranks
        while True:
            if self._is_stateful:
                # A resume reads no earlier row, so the draws must not depend on those.
                _generators.seed_all(derive_seed(seed, done))
            rows = list(itertools.islice(iterator, wanted))
            if not rows or (self._drop_last and len(rows) < wanted):
                return
            done += len(rows)
            digest = digest or digest_of(rows[0])
            if self._is_stateful:
                state = pickle.dumps(self.dataset.state_dict())
            if self._ranks > 1:
                _, first, count = _core.next_step(len(rows), self._rank, self._ranks, wanted, False)
                # If too few rows are left to go round, some ranks repeat one.
                own = rows[first : first + count] or [rows[self._rank % len(rows)]]
            else:
                own = rows
            yield own if self._size else own[0], len(rows), Place(done, state, digest)

    def _begin(self, epoch: int, place: Place, held: list[Any], seed: int) -> Iterator[Any]:
        dataset = self.dataset
        if hasattr(dataset, "set_epoch"):
            dataset.set_epoch(epoch)
        seed_each(held, seed)
        if hasattr(dataset, "_starting_state_dict"):
            # `datasets` would begin every later pass of this epoch where a resume once did.
            dataset._starting_state_dict = None
        if is_loaded := place.state is not None and self._is_stateful:
            dataset.load_state_dict(pickle.loads(place.state or b""))
        iterator: Iterator[Any] = iter(dataset)
        if place.rows > 0 and not is_loaded:
            first = list(itertools.islice(iterator, 1))
            if not first or digest_of(first[0]) != place.digest:
                raise _core.CheckpointError(
                    "the stream begins with another row than it did before the checkpoint, so "
                    "skipping would lose rows; seed its shuffle, or read it from the beginning: "
                    "give the loader a new name="
                )
            collections.deque(itertools.islice(iterator, place.rows - 1), maxlen=0)
        return iterator


class Stream:
    """Makes the passes of a loader whose dataset is iterable."""

    def __init__(self, loader: Any, cursor: _core.Cursor, seed: int, split: bool) -> None:
        self.cursor, self.seed, self.split = cursor, seed, split
        self.fetcher = StreamFetcher(loader, cursor.rank, cursor.ranks)
        self.copies: int = max(loader.num_workers, 1)
        self.workers = Workers(loader, self.fetcher) if loader.num_workers else None
        self.pins = loader.pin_memory and not loader.num_workers
        self.check = SameOnEveryRank(cursor)


class StreamReading(Reading[Any]):
    def __init__(self, stream: Stream) -> None:
        super().__init__(stream.cursor, _core.Pass(stream.cursor, 1, False, None), _batches)
        self.stream = stream
        # After the last batch that the loop has had: each copy's place, and which copy is next.
        self.places: list[Place] = []
        self.turn = 0
        self.undelivered: collections.deque[tuple[int, Place]] = collections.deque()

    def deliver(self) -> None:
        super().deliver()
        if self.undelivered:
            worker, self.places[worker] = self.undelivered.popleft()
            self.turn = (worker + 1) % len(self.places)

    def take_notes(self, notes: dict[str, Any]) -> None:
        if not self.places:
            return
        if not self.stream.split:
            _core.keep_number_of_ranks()
        notes[self._key()] = (
            self.turn,
            [
                (rows, state and base64.b64encode(state).decode(), digest)
                for rows, state, digest in self.places
            ],
        )

    def find_places(self) -> None:
        self.places, self.turn = [Place()] * self.stream.copies, 0
        if self.current.ahead.rows == 0:
            return
        loaded = _rank_state.loaded
        noted = (loaded.first_notes if self.stream.split else loaded.notes).get(self._key())
        if noted is None:
            raise _core.CheckpointError(
                "this rank kept no place in a stream of its own, and the checkpoint is from the "
                "middle of a pass; resume on as many ranks as saved it, and save on every rank"
            )
        self.turn, places = noted
        # Without --trust, the rows are skipped instead.
        self.places = [
            Place(rows, base64.b64decode(state) if state and loaded.is_trusted else None, digest)
            for rows, state, digest in places
        ]

    def _key(self) -> str:
        return f"{self.cursor.name} {self.current.slot}"


def _batches(reading: Any) -> Iterator[Any]:
    batches = _counted(reading)
    return pinned(batches) if reading.stream.pins else batches


def _counted(reading: StreamReading) -> Iterator[Any]:
    stream, current = reading.stream, reading.current
    reading.find_places()
    start, of_pass = current.ahead, seed_of_pass(current, stream.seed)
    starts = [
        (start.epoch, derive_seed(of_pass, worker), place)
        for worker, place in enumerate(reading.places)
    ]
    steps: Iterator[tuple[int, Step]]
    if stream.workers is None:
        fetcher = stream.fetcher
        if current.slot > 0:
            # The dataset's state must stay that of the pass which this one is inside.
            fetcher = copy.copy(fetcher)
            fetcher.dataset = copy.copy(fetcher.dataset)
        steps = zip(itertools.repeat(0), fetcher.steps(*starts[0], reading.is_ahead))
    else:
        steps = _in_turn(stream.workers, starts, reading.turn, of_pass)
    is_first = start.rows == 0
    for worker, (batch, rows, place) in steps:
        if is_first:
            stream.check.compare(of_pass, 0, place.digest or "")
            is_first = False
        current.count_batch(rows)
        reading.undelivered.append((worker, place))
        yield batch
    current.count_end()


def _in_turn(
    workers: Workers, starts: list[tuple[int, int, Place]], turn: int, seed: int
) -> Iterator[tuple[int, Step]]:
    """Tickets go to the workers in turn, so those before `turn` first get one that asks nothing."""
    tickets = itertools.chain([False] * turn, starts[turn:], starts[:turn], itertools.repeat(True))
    reading = set(range(len(starts)))
    for number, step in enumerate(workers.run(tickets, seed)):
        worker = number % len(starts)
        if step is not None:
            yield worker, step
        elif number >= turn:
            reading.discard(worker)
            if not reading:
                return


def _has_exact_state(dataset: Any) -> bool:
    if not (hasattr(dataset, "state_dict") and hasattr(dataset, "load_state_dict")):
        return False
    # The state of a `datasets` stream leaves out the rows in its shuffle buffers.
    steps = [getattr(dataset, "_ex_iterable", None)]
    for step in steps:
        if step is not None:
            steps += [getattr(step, "ex_iterable", None), *getattr(step, "ex_iterables", ())]
    return not any("BufferShuffled" in type(step).__name__ for step in steps)
