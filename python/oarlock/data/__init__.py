"""Datasets of which each rank reads its exact share, and that resume where a checkpoint was."""

from oarlock.data._extras import require

require("numpy", "oarlock.data")

from oarlock.data.dataset import Dataset  # noqa: E402
from oarlock.data.readers import (  # noqa: E402
    from_arrow,
    from_items,
    from_numpy,
    from_pandas,
    range,
    read_csv,
    read_json,
    read_numpy,
    read_parquet,
)
from oarlock.data.shard import DatasetShard, Epoch  # noqa: E402

__all__ = [
    "Dataset",
    "DatasetShard",
    "Epoch",
    "from_arrow",
    "from_items",
    "from_numpy",
    "from_pandas",
    "range",
    "read_csv",
    "read_json",
    "read_numpy",
    "read_parquet",
]
