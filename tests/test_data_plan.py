"""How ranks divide an epoch, checked on cursors outside any job."""

import collections
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oarlock import _core

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)
rank_counts, batch_sizes = st.integers(1, 7), st.integers(1, 9)
seeds = st.none() | st.integers(0, 2**64 - 1)


def gang(rows, ranks, seed=None, even=True):
    return [_core.Cursor("rows", [(0, rows, None)], seed, r, ranks, even) for r in range(ranks)]


def read(cursors, size, steps=None, drop_last=False, save_to=None):
    """Each rank's batches, to the end of the epoch or for that many steps.

    `save_to` gets the position while the passes are still open, as a checkpoint does.
    """
    passes = [_core.Pass(cursor, size, drop_last, None) for cursor in cursors]
    batches = [[one.rows for _ in itertools.islice(iter(one.take, 0), steps)] for one in passes]
    for one in passes:
        one.deliver_rest()
    if save_to is not None:
        save_to.move_to(cursors[0])
    return batches


def in_order(batches):
    steps = itertools.zip_longest(*batches, fillvalue=[])
    return [row for step in steps for batch in step for row in batch]


@seeded
@given(st.integers(0, 120), rank_counts, batch_sizes, seeds)
def test_each_row_comes_once_in_equally_many_batches_in_one_order(extra, ranks, size, seed):
    rows = ranks + extra
    cursors, alone = gang(rows, ranks, seed), gang(rows, 1, seed)
    for epoch in range(2):
        promised = [cursor.count_batches(epoch, size, False) for cursor in cursors]
        batches = read(cursors, size)
        assert [len(of_rank) for of_rank in batches] == promised == promised[:1] * ranks
        assert all(1 <= len(batch) <= max(size, 2) for one in batches for batch in one)
        assert all(len(batch) == size for one in batches for batch in one[:-2])
        assert in_order(batches) == in_order(read(alone, 64))
        assert (in_order(batches) if seed is None else sorted(in_order(batches))) == [*range(rows)]


@seeded
@given(
    st.integers(7, 80),
    seeds,
    st.lists(st.tuples(rank_counts, batch_sizes, st.integers(0, 25)), min_size=1, max_size=6),
)
def test_resumes_on_any_ranks_neither_lose_nor_repeat_a_row(rows, seed, attempts):
    seen, saved = [], gang(rows, 1, seed)[0]
    for ranks, size, steps in [*attempts, (1, 1, None)]:
        cursors = gang(rows, ranks, seed)
        for cursor in cursors:
            cursor.move_to(saved)
        batches = read(cursors, size, steps, save_to=saved)
        assert len({len(of_rank) for of_rank in batches}) == 1
        seen += in_order(batches)
    alone = gang(rows, 1, seed)
    assert seen == [row for _ in range(saved.epoch) for row in in_order(read(alone, 64))]


@seeded
@given(st.integers(0, 60), rank_counts, batch_sizes)
def test_uneven_shares_cover_every_row_and_drop_last_gives_full_batches(rows, ranks, size):
    assert in_order(read(gang(rows, ranks, even=False), size)) == [*range(rows)]
    full = read(gang(rows, ranks, even=False), size, drop_last=True)
    assert in_order(full) == [*range(rows - rows % (size * ranks))]


def test_fewer_rows_than_ranks_names_the_way_out():
    with pytest.raises(ValueError, match=r"2 rows for 3 ranks.*even=False"):
        gang(2, 3)


def test_rows_sorted_by_label_are_mixed_over_all_ranks_and_anew_each_epoch():
    cursors = gang(100_000, 2, seed=0)
    first, second = read(cursors, 1000), read(cursors, 1000)
    assert all(400 < sum(row < 50_000 for row in batch) < 600 for one in first for batch in one)
    order = np.array(in_order(first))
    assert sorted(order) == [*range(100_000)]
    for other in np.arange(100_000), np.roll(order, 1), in_order(second):
        assert abs(np.corrcoef(order, other)[0, 1]) < 0.02


def test_every_order_of_a_few_rows_is_about_as_likely():
    cursors = gang(4, 1, seed=1)
    counts = collections.Counter(tuple(in_order(read(cursors, 4))) for _ in range(4800))
    assert len(counts) == 24
    assert 140 < min(counts.values()) <= max(counts.values()) < 260


def test_a_trillion_rows_are_shuffled_without_being_stored():
    rows = in_order(read(gang(10**12, 1, seed=0), 1000, steps=1))
    assert len(set(rows)) == 1000
    assert 0.9e12 < max(rows) < 1e12


def test_the_order_is_the_one_that_saved_positions_rely_on():
    assert in_order(read(gang(8, 1, seed=0), 8)) == [6, 0, 4, 1, 5, 7, 2, 3]
    assert in_order(read(gang(10**6, 1, seed=0), 3, steps=1)) == [628063, 655866, 936573]
