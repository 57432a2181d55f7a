"""The shapes and types of batches, and when an epoch is over."""

import itertools

import numpy as np
import pytest
import torch

from oarlock import data
from support.datasets import shard_of

COLUMNS = {"a": np.array([1.5, 2.5]), "y": np.array([0, 1]), "v": np.int16([[3, 4], [5, 6]])}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("OARLOCK_HOME", str(tmp_path))


def values_of(reader, size=4):
    return [batch["value"].tolist() for batch in reader.iter_batches(batch_size=size)]


@pytest.mark.parametrize(
    ("types", "joined", "first"),
    [
        (None, torch.float64, 1.5),
        (torch.float32, torch.float32, 1.5),
        ([torch.bfloat16, torch.bfloat16], torch.bfloat16, 1.5),
        ([torch.int64, torch.float32], torch.float32, 1),
        ({"a": torch.float16}, torch.float16, 1.5),
    ],
)
def test_features_are_one_tensor_and_the_label_a_column(types, joined, first):
    ((features, label),) = shard_of(data.from_numpy(COLUMNS)).to_torch(
        label_column="y",
        label_column_dtype=torch.float32,
        feature_column_dtypes=types,
        batch_size=2,
    )
    assert (features.dtype, features.tolist()) == (joined, [[first, 3, 4], [first + 1, 5, 6]])
    assert (label.dtype, label.tolist()) == (torch.float32, [[0], [1]])


def test_a_lone_array_keeps_its_shape_and_kept_batches_stay_as_they_were():
    images = np.arange(600, dtype=np.uint8).reshape(50, 3, 2, 2)
    batches = list(shard_of(data.from_numpy(images)).to_torch(batch_size=7))
    assert torch.equal(torch.cat([features for features, _ in batches]), torch.from_numpy(images))
    assert batches[0][1] is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"label_column": "texts"}, "no column 'texts' .did you mean 'text'"),
        ({"label_column": "y"}, "'text' is string.*feature_columns"),
        ({"feature_columns": ["a"], "feature_column_dtypes": []}, "0 types for 1 columns"),
        ({"feature_columns": ["a"], "batch_size": 0}, "batch_size must be from 1"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        shard_of(data.from_numpy(COLUMNS | {"text": ["u", "v"]})).to_torch(**arguments)


def test_a_pass_after_a_peek_is_whole_and_asking_for_the_next_epoch_ends_one():
    epochs = shard_of(data.range(6).repeat(3)).iter_datasets()
    first = next(epochs)
    next(iter(first.iter_batches(batch_size=2)))
    assert values_of(first) == [[0, 1, 2, 3], [4, 5]]
    assert values_of(first) == [[0, 1, 2, 3], [4, 5]]
    next(iter(next(epochs).iter_batches(batch_size=2)))
    (last,) = epochs
    assert (last.epoch, values_of(last)) == (2, [[0, 1, 2, 3], [4, 5]])


def test_seven_rows_have_one_weighted_mean_on_any_ranks():
    for ranks in 1, 2, 3:
        batches = [b for r in range(ranks) for b in values_of(shard_of(data.range(7), r, ranks), 2)]
        assert sum(map(sum, batches)) / sum(map(len, batches)) == 3


def test_loop_that_takes_exactly_len_batches_gets_every_epoch_whole():
    shard = shard_of(data.range(5))
    batches = shard.iter_batches(batch_size=2)
    for epoch in range(3):
        taken = [
            (batch["value"].tolist(), len(batches), shard.epoch)
            for batch in itertools.islice(batches, len(batches))
        ]
        assert taken == [(rows, 3, epoch) for rows in ([0, 1], [2, 3], [4])]
