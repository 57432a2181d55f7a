"""Checkpoints and preemption for a loop that is written with Accelerate."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import oarlock
from oarlock import _core, _generators, _rank_state
from oarlock._frameworks import checks, rank_files
from oarlock._frameworks.accelerate_loader import AcceleratePlace
from oarlock._frameworks.patches import Patches
from oarlock._frameworks.places import State
from oarlock.data._uses import shows_reading_ahead


def epochs(
    accelerator: Any,
    count: int,
    *,
    save_every_n_steps: int | None = None,
    scores: Callable[[], dict[str, float]] | None = None,
) -> Iterator[int]:
    """Resumes all that `accelerator` has prepared, and gives the epochs that are left of `count`.

    It saves after each epoch and every `save_every_n_steps` steps of the optimizer, and saves and
    exits when told to stop. `scores` gives the numbers of the checkpoint that ends an epoch.
    """
    checks.check_interval(save_every_n_steps)
    checks.check_one_gang(accelerator.num_processes, "on a CPU, use Accelerator(cpu=True)")
    checks.check_first_run()
    if not accelerator._models:
        raise ValueError("call accelerator.prepare() first, or there is nothing to resume")
    return _Loop(accelerator, save_every_n_steps, scores).run(count)


class _Loader:
    def __init__(self, place: AcceleratePlace) -> None:
        self.place = place
        self.is_open = False
        # The passes of this epoch that have trained and ended, and how many a restart skips.
        self.passes_trained = 0
        self.passes_to_skip = 0
        # Puts back the place in a pass that was open at the save, until training has gone on.
        self.resume: Callable[[], None] | None = None
        # None until a pass has shown it.
        self.reads_ahead: bool | None = None


class _Loop:
    def __init__(
        self,
        accelerator: Any,
        save_every: int | None,
        scores: Callable[[], dict[str, float]] | None,
    ) -> None:
        self._accelerator, self._save_every, self._scores = accelerator, save_every, scores
        self._patches = Patches()
        self._loaders: list[_Loader] = []
        self._epoch = self._step = 0
        # How often the program has called `backward`, and how often by the end of the last step.
        self._backwards = self._backwards_at_step = 0

    def run(self, count: int) -> Iterator[int]:
        try:
            self._watch()
            self._resume()
            while self._epoch < count:
                yield self._epoch
                self._end_epoch()
        finally:
            self._patches.undo()

    def _watch(self) -> None:
        accelerator, patches = self._accelerator, self._patches
        patches.wrap(accelerator, "backward", self._backward)
        # With it, `save_state` would ignore the folder that it is given.
        patches.set(accelerator.project_configuration, "automatic_checkpoint_naming", False)
        for prepared in accelerator._dataloaders:
            loader = _Loader(AcceleratePlace(prepared, accelerator, patches))
            patches.divert_iteration(prepared, functools.partial(self._batches, loader))
            self._loaders.append(loader)
        # Accelerate would keep rank 0's state of each loader, and load it on every rank.
        patches.wrap(accelerator, "save_state", self._without_loaders)
        patches.wrap(accelerator, "load_state", self._without_loaders)

    def _without_loaders(self, original: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        loaders, self._accelerator._dataloaders = self._accelerator._dataloaders, []
        try:
            return original(*arguments, **named)
        finally:
            self._accelerator._dataloaders = loaders

    def _resume(self) -> None:
        folder = oarlock.load_checkpoint_dir()
        if folder is None:
            return
        saved = rank_files.read(folder)
        if saved is None or len(saved.first.get("loaders", ())) != len(self._loaders):
            raise oarlock.CheckpointError(
                f"{folder} was not saved by oarlock.accelerate.epochs() with as many loaders"
            )
        # Accelerate loads generators too, even from another job's checkpoint.
        with _generators.Preserved():
            self._accelerator.load_state(str(folder))
        self._epoch, self._step = saved.first["epoch"], saved.first["step"]
        for index, loader in enumerate(self._loaders):
            first: State = saved.first["loaders"][index]
            own = saved.own and saved.own["loaders"][index]
            resume = functools.partial(loader.place.resume, own, first, saved.ranks)
            resume()
            loader.passes_to_skip = first["passes_trained"]
            loader.resume = resume if "pass" in first else None

    def _backward(self, original: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        self._backwards += 1
        return original(*arguments, **named)

    def _batches(self, loader: _Loader, begin: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        if loader.is_open:
            # A pass inside another, as for an estimate of the loss.
            yield from begin()
            return
        if loader.passes_trained < loader.passes_to_skip:
            loader.passes_trained += 1
            return
        # Of loaders that are read side by side, the first is asked while the others are still.
        is_outermost = not any(other.is_open for other in self._loaders)
        if loader.resume is not None and is_outermost:
            _rank_state.loaded.restore_generators()
        before, loader.is_open = self._backwards, True
        # How many batches the loop took for each of its first calls of `backward`.
        groups, seen = [0], before
        try:
            for batch in loader.place.iterate(begin):
                loader.place.deliver()
                groups[-1] += 1
                yield batch
                if len(groups) <= 3 and self._backwards > seen:
                    seen = self._backwards
                    if len(groups) == 3 and loader.reads_ahead is not False:
                        loader.reads_ahead = shows_reading_ahead(groups)
                    groups.append(0)
                if is_outermost and self._backwards > before:
                    self._between_batches(loader)
        finally:
            loader.is_open = False
            loader.place.end()
            if self._backwards > before:
                loader.passes_trained += 1
                loader.resume = None
            elif loader.resume is not None:
                loader.resume()

    def _between_batches(self, loader: _Loader) -> None:
        # Gradients that are still accumulating would not be in a checkpoint.
        if self._backwards == self._backwards_at_step or not self._accelerator.sync_gradients:
            return
        self._backwards_at_step = self._backwards
        self._step += 1
        if loader.place.is_spent:
            return
        stopping = oarlock.should_stop()
        if stopping or (self._save_every and self._step % self._save_every == 0):
            self._save({})
        if stopping:
            raise SystemExit

    def _end_epoch(self) -> None:
        self._epoch += 1
        for loader in self._loaders:
            loader.passes_trained = loader.passes_to_skip = 0
        self._save(self._scores() if self._scores else {})
        if oarlock.should_stop():
            raise SystemExit

    def _save(self, scores: dict[str, float]) -> None:
        accelerator = self._accelerator
        if any(loader.is_open and loader.reads_ahead for loader in self._loaders):
            raise oarlock.CheckpointError(
                "something takes batches ahead of the training loop, so a restart would skip those "
                "that it holds; loop over the prepared loader itself, which reads ahead already"
            )
        if accelerator.state.deepspeed_plugin is not None:
            _core.keep_number_of_ranks()
        position = {"epoch": self._epoch, "step": self._step}
        with oarlock.checkpoint_dir(scores={**scores, **position}) as folder:
            accelerator.save_state(str(folder))
            loaders = [
                {**loader.place.describe(), "passes_trained": loader.passes_trained}
                for loader in self._loaders
            ]
            rank_files.write(folder, {**position, "loaders": loaders})
        checks.note_run()
