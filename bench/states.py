"""Other checkpoints: sharded and awkward tensors, plain values, many files and many saves."""

import tempfile
from collections.abc import Iterator
from functools import partial

from checkpoints import ASYNC_SAVE, PROGRAMS, TORCH_SAVE, figures_of
from harness import Comparison, medians
from job import OARLOCK

# Each state, and the quickest of PyTorch's ways to get back to the loop from saving it.
STATES = {
    "one tensor of 256 MiB": ASYNC_SAVE,
    "128 MiB of channels-last and transposed tensors": ASYNC_SAVE,
    "Adam's state for 3,000 tiny tensors": "`torch.save`",
    "300,000 Python numbers and strings": "`torch.save`",
}
RUN = (*OARLOCK, "--keep", "all")


def measure(repeats: int) -> Iterator[Comparison]:
    yield from compare_sharded()
    yield from compare_unusual()
    yield from compare_many(repeats)


def compare_sharded() -> Iterator[Comparison]:
    what = "128 MiB in 1,024 `DTensor`s"
    with tempfile.TemporaryDirectory() as folder:
        job = *OARLOCK, "--keep", 1, "-n", "job", "--resume", "--checkpoint-dir", f"{folder}/ours"
        # The program takes the best of five for itself.
        saves, loads = medians(
            what,
            1,
            partial(figures_of, *job, "-w", 2, PROGRAMS / "sharded.py", "save", f"{folder}/dcp"),
            partial(figures_of, *job, "-w", 3, PROGRAMS / "sharded.py", "load", f"{folder}/dcp"),
        )
    pause = f"{what} on 2 ranks: pause in a save"
    yield Comparison(pause, "ms", saves["pause"], ASYNC_SAVE, saves["async pause"], 15)
    yield Comparison(pause, "ms", saves["pause"], "*the copy alone*", saves["copy"])
    yield Comparison(
        f"{what}: load on 3 ranks", "ms", loads["load"], "`dcp.load`", loads["dcp load"], 2
    )


def compare_unusual() -> Iterator[Comparison]:
    for state, quickest in STATES.items():
        command = (*RUN, PROGRAMS / "other_states.py", state)
        # The program takes the best of three for itself.
        (costs,) = medians(state, 1, partial(figures_of, *command))
        pause = "async pause" if quickest == ASYNC_SAVE else "torch pause"
        for what, ours, peer, theirs in [
            ("pause in a save", "pause", quickest, pause),
            ("time until durable", "durable", TORCH_SAVE, "torch durable"),
            ("load from a cached file", "load", "`torch.load`", "torch load"),
        ]:
            target = 1.5 if "transposed" in state and ours == "pause" else None
            yield Comparison(f"{state}: {what}", "ms", costs[ours], peer, costs[theirs], target)


def compare_many(repeats: int) -> Iterator[Comparison]:
    (costs,) = medians(
        "many files and saves", repeats, partial(figures_of, *RUN, PROGRAMS / "many_saves.py")
    )
    folder, saves = (
        "a folder of 1,000 small files, until durable",
        "500 small saves, until durable",
    )
    for what, ours, peer, theirs in [
        (folder, "folder", "an fsync for each file", "folder by fsync"),
        (folder, "folder", "*writing them, and one `syncfs`*", "folder by syncfs"),
        (saves, "saves", f"{TORCH_SAVE}, renamed into place", "torch saves"),
    ]:
        yield Comparison(what, "ms", costs[ours], peer, costs[theirs])
