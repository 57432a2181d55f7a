"""Reads datasets in the test's own process."""

from oarlock import _core
from oarlock.data import DatasetShard


def shard_of(dataset, rank=0, ranks=1):
    """What that rank of a job would get."""
    table = dataset.source.open()
    selections = dataset._selections(table.rows)
    cursor = _core.Cursor(table.checksum, selections, dataset.epoch_seed, rank, ranks, True)
    return DatasetShard(table, cursor, selections[-1][1], dataset.epochs)


def columns_of(dataset):
    (batch,) = shard_of(dataset).iter_batches(batch_size=10**7)
    return {name: values.tolist() for name, values in batch.items()}
