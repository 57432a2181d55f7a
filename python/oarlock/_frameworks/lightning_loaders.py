"""Follows each training loader of a Lightning `Trainer`."""

import copy
import importlib
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import BatchSampler, DataLoader, DistributedSampler

from oarlock import _generators
from oarlock._frameworks.own_loader import WholeOrder, keep_passes_apart, place_in
from oarlock._frameworks.patches import Patches
from oarlock._frameworks.places import CursorPlace, Place, StatefulPlace, follow
from oarlock._frameworks.rank_files import Saved
from oarlock.torch.sampler import shard_sampler_in


def module_of(trainer: Any, name: str) -> Any:
    """From the package that the trainer is of: `lightning.pytorch` or `pytorch_lightning`."""
    package = type(trainer.fit_loop).__module__.partition(".loops")[0]
    return importlib.import_module(f"{package}.{name}")


class TrainingLoaders:
    def __init__(self, trainer: Any, patches: Patches) -> None:
        self._trainer = trainer
        self.saved: Saved | None = None
        self.places: list[Place] = []
        self._loaders: list[Any] = []
        # Lightning makes iterators that it never trains from, and reads ahead in them.
        self.is_epoch_open = False
        # The generators that the loaders were made with.
        self._made_with: dict[str, Any] = {}
        self._old_states: list[Any] = []
        patches.wrap(trainer._data_connector, "_prepare_dataloader", self._prepare)
        patches.wrap(trainer.fit_loop, "setup_data", self._make)

    def describe(self) -> dict[str, Any]:
        return {
            "places": [place.describe() for place in self.places],
            "made_with": self._made_with,
            "made_in_epoch": self._trainer.fit_loop._last_train_dl_reload_epoch,
        }

    def end_epoch(self) -> None:
        self.is_epoch_open = False
        for place in self.places:
            place.end()

    def resume(self) -> None:
        fit_loop, saved = self._trainer.fit_loop, self.saved
        if saved is None:
            self._resume_from_lightnings_state()
            return
        first = saved.first["loaders"]
        if len(first["places"]) != len(self.places):
            raise ValueError(
                f"the checkpoint has {len(first['places'])} training loaders, and the program now "
                f"has {len(self.places)}; start a new job from its weights"
            )
        fit_loop._last_train_dl_reload_epoch = first["made_in_epoch"]
        for index, place in enumerate(self.places):
            own = saved.own and saved.own["loaders"]["places"][index]
            place.resume(own, first["places"][index], saved.ranks)

    def batches_done(self) -> int | None:
        """As Lightning must count them, to give what is left of the longest loader."""
        sized = [
            (len(loader), left)
            for loader, place in zip(self._loaders, self.places, strict=True)
            if hasattr(type(loader), "__len__") and (left := place.batches_left()) is not None
        ]
        length, left = max(sized, default=(None, 0))
        return None if length is None else max(length - left, 0)

    def _resume_from_lightnings_state(self) -> None:
        """For a checkpoint that the callback did not write, or that of release 0.1.0 did."""
        fit_loop = self._trainer.fit_loop
        if not fit_loop.restarted_mid_epoch:
            return
        progress = fit_loop.epoch_loop.batch_progress
        for loader, place in zip(self._loaders, self.places, strict=True):
            if isinstance(place, StatefulPlace) and self._old_states:
                loader.load_state_dict(self._old_states.pop(0))
            elif not progress.is_last_batch:
                place.resume_at(progress.current.processed)

    def _make(self, original: Callable[[], None]) -> None:
        fit_loop = self._trainer.fit_loop
        if fit_loop._combined_loader is not None and not fit_loop._should_reload_train_dl:
            return
        self._old_states = fit_loop._combined_loader_states_to_load
        fit_loop._combined_loader_states_to_load = []
        is_first, self.places, self._loaders = not self.places, [], []
        if is_first and self.saved is not None:
            # `train_dataloader` may draw, as to pick the rows of this epoch.
            self._made_with = (self.saved.own or self.saved.first)["loaders"]["made_with"]
            with _generators.Preserved():
                _generators.restore(self._made_with)
                original()
        else:
            self._made_with = _generators.describe()
            original()

    def _prepare(self, original: Callable[..., Any], given: Any, shuffle: bool, mode: Any) -> Any:
        is_divided = shard_sampler_in(given) is not None
        loader = given if is_divided else original(given, shuffle=shuffle, mode=mode)
        if mode != "train":
            keep_passes_apart(loader)
            return loader
        division = self._trainer.distributed_sampler_kwargs or {}
        share = division.get("rank", 0), division.get("num_replicas", 1)
        place = place_in(loader, self._is_ahead, share, self._whole_order(given))
        self._loaders.append(loader)
        self.places.append(place)

        def batches() -> Iterator[Any]:
            return follow(place, self._is_ahead) if self.is_epoch_open else iter(())

        kind = _SizedStandIn if hasattr(type(loader), "__len__") else _StandIn
        return kind(loader, batches, isinstance(place, CursorPlace))

    def _is_ahead(self) -> bool:
        """Lightning reads one batch ahead, to know the last, unless it has a length."""
        fetcher = self._trainer.fit_loop._data_fetcher
        return hasattr(fetcher, "batches") and fetcher.length is None

    def _whole_order(self, given: Any) -> WholeOrder | None:
        if not isinstance(given, DataLoader) or type(given.batch_sampler) is not BatchSampler:
            return None
        trainer, rows = self._trainer, given.batch_sampler.sampler
        is_distributed = type(rows) is DistributedSampler
        if not is_distributed and (
            isinstance(rows, DistributedSampler)
            or not trainer._accelerator_connector.use_distributed_sampler
        ):
            return None

        def whole_order(ranks: int) -> Any:
            if is_distributed:
                whole = copy.copy(rows)
                whole.rank, whole.num_replicas = 0, 1
                whole.num_samples = whole.total_size = len(rows.dataset)
            elif ranks == 1:
                whole = rows
            else:
                connector = module_of(trainer, "trainer.connectors.data_connector")
                whole = connector._get_distributed_sampler(
                    given, True, trainer.overfit_batches, num_replicas=1, rank=0
                )
            return BatchSampler(
                whole, given.batch_sampler.batch_size, given.batch_sampler.drop_last
            )

        return whole_order


class _StandIn:
    """The loader, but for its iterator and its state, which the callback keeps for each rank."""

    def __init__(
        self, loader: Any, batches: Callable[[], Iterator[Any]], counts_epochs: bool
    ) -> None:
        hidden = {"state_dict", "load_state_dict", *["sampler"] * counts_epochs}
        vars(self).update(_loader=loader, _batches=batches, _hidden=hidden)

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("_hidden", [name]):
            raise AttributeError(name)
        return getattr(self._loader, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._loader, name, value)

    def __iter__(self) -> Iterator[Any]:
        batches: Iterator[Any] = self._batches()
        return batches


class _SizedStandIn(_StandIn):
    def __len__(self) -> int:
        return len(self._loader)
