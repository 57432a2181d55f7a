"""How the datasets that a job was given reach its tasks."""

import dataclasses
import functools
import math
import os
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from oarlock import _core
from oarlock.data._files import is_url
from oarlock.data._sources import Files, Memory, Options, Written
from oarlock.data._table import write_table
from oarlock.data.dataset import Dataset
from oarlock.data.readers import PathLike, read_files
from oarlock.data.shard import DatasetShard

Given = Dataset | PathLike | Mapping[str, Dataset | PathLike]

# Directly in the call folder, so every host gets it. What is below goes only to those that ask.
_INDEX_FILE = "datasets"
_FILES_FOLDER = "dataset-files"
_UNNAMED = "default"


@dataclass(frozen=True)
class _Sent:
    dataset: Dataset
    # The size and time of each of its files. A host that sees the same reads them in place.
    stamps: dict[str, tuple[int, int] | None]


def _by_name(given: Given) -> dict[str, Dataset]:
    datasets = {}
    for name, value in given.items() if isinstance(given, Mapping) else [(_UNNAMED, given)]:
        if not isinstance(name, str) or not isinstance(value, Dataset | str | os.PathLike):
            raise TypeError(
                "dataset must be an oarlock.data.Dataset, a path, or a dict of them by name, not "
                f"{type(value).__name__}; oarlock.data.from_numpy() and its like make one"
            )
        _core.check_name(name)
        datasets[name] = value if isinstance(value, Dataset) else read_files(value, None, Options())
    return datasets


def send(given: Given, run: _core.Run) -> None:
    """Gives each dataset a folder of links, which are all that another host can ask for."""
    root = run.call_folder / _FILES_FOLDER
    written: dict[Memory, Written] = {}
    sent, folders = {}, {}
    for name, dataset in _by_name(given).items():
        folder = root / "links" / name
        folder.mkdir(parents=True)
        source = dataset.source
        if isinstance(source, Memory):
            if source not in written:
                written[source] = Written(root / f"{name}.table")
                with written[source].path.open("w+b") as file:
                    write_table(source.blocks(), file, root, math.inf)
            source = written[source]
        paths = []
        if isinstance(source, Written):
            paths = [str(source.path)]
        elif not is_url(source.patterns[0]):
            paths = [file.name for file in source.find()]
            source = dataclasses.replace(source, patterns=paths)
        for index, path in enumerate(paths):
            (folder / _core.name_in_order(index, Path(path))).symlink_to(path)
        stamps = {path: _stamp(path) for path in paths}
        sent[name] = _Sent(dataclasses.replace(dataset, source=source), stamps)
        folders[name] = str(folder)
    (run.call_folder / _INDEX_FILE).write_bytes(pickle.dumps(sent))
    run.datasets = run.datasets | folders


def get_dataset_shard(
    name: str | None = None,
    *,
    split: bool = True,
    even: bool = True,
    shuffle_seed: int | None = None,
) -> DatasetShard:
    """This task's share of a dataset that the job was given. The only one needs no name.

    `split=False` gives all of it. With `even=False`, ranks may get different numbers of batches.
    `shuffle_seed` gives each epoch an order of its own, as `random_shuffle_each_window` does.
    """
    paths = _core.datasets()
    if name is None and len(paths) == 1:
        (name,) = paths
    if name is None or name not in paths:
        raise ValueError(
            f"name one of the job's datasets, which are {', '.join(map(repr, paths))}, not {name!r}"
            if paths
            else "the job has no dataset; pass --dataset NAME=PATH, or dataset= from Python"
        )
    dataset = _receive(name, paths[name])
    if shuffle_seed is not None:
        dataset = dataset.random_shuffle_each_window(seed=shuffle_seed)
    return dataset.get_shard(name, split=split, even=even)


@functools.cache
def _receive(name: str, path: str) -> Dataset:
    folder = _core.call_folder()
    has_index = folder.is_absolute() and (folder / _INDEX_FILE).exists()
    sent: _Sent | None = None
    if has_index:
        sent = pickle.loads((folder / _INDEX_FILE).read_bytes()).get(name)
    if sent is None:
        return Dataset(Files([path if _is_reachable(path) else _core.fetch_dataset(name)]))
    if all(_stamp(file) == stamp for file, stamp in sent.stamps.items()):
        return sent.dataset
    copies, source = _core.fetch_dataset(name), sent.dataset.source
    if isinstance(source, Files):
        source = dataclasses.replace(source, patterns=[copies])
    else:
        source = Written(Path(_core.list_files(copies)[0]))
    return dataclasses.replace(sent.dataset, source=source)


def _is_reachable(path: str) -> bool:
    try:
        return is_url(path) or bool(_core.list_files(path))
    except ValueError:
        return False


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
