"""All-reduce and whole training steps, beside Gloo and Open MPI."""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from checkpoints import PROGRAMS, build_program, figures_of
from harness import Comparison, medians
from job import OARLOCK

# Each size in bytes, and the targets against Open MPI and against Gloo.
SIZES = {
    "1 KiB": (2**10, 1, 20),
    "256 KiB": (2**18, 2, None),
    "4 MiB": (2**22, 1, None),
    "25 MiB": (25 * 2**20, 2, 8),
}
BYTES = [size for size, _, _ in SIZES.values()]
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 2]
TORCH = PROGRAMS / "torch_collectives.py"
MODELS = {"perceptron": 2, "convolutional network": None, "transformer": None}


def measure(repeats: int) -> Iterator[Comparison]:
    with tempfile.TemporaryDirectory() as folder:
        program = build_program("all_reduce", Path(folder))
        cpp, mpi, torch = medians(
            "2 ranks",
            repeats,
            partial(figures_of, *OARLOCK, "-w", 2, "--no-python", program, *BYTES),
            partial(figures_of, *MPIRUN, sys.executable, PROGRAMS / "mpi_all_reduce.py", *BYTES),
            partial(figures_of, *OARLOCK, "-w", 2, TORCH, *BYTES, *MODELS),
        )
    for name, (size, mpi_target, gloo_target) in SIZES.items():
        what = f"all-reduce of {name}, 2 ranks"
        ours, theirs = cpp[str(size)], mpi[str(size)]
        yield Comparison(f"{what}, from C++", "us", ours, "Open MPI (mpi4py)", theirs, mpi_target)
        yield against_gloo(f"{what}, from PyTorch", torch, size, gloo_target)
    for model, target in MODELS.items():
        yield against_gloo(f"a step of the {model}, 2 ranks", torch, model, target)

    for ranks in (4, 8):
        command = [*OARLOCK, "-w", ranks, TORCH, *BYTES, "perceptron"]
        (torch,) = medians(f"{ranks} ranks", repeats, partial(figures_of, *command))
        for name, (size, _, _) in SIZES.items():
            yield against_gloo(f"all-reduce of {name}, {ranks} ranks", torch, size, 1)
        yield against_gloo(f"a step of the perceptron, {ranks} ranks", torch, "perceptron", 1)


def against_gloo(
    what: str, costs: dict[str, float], key: object, target: float | None
) -> Comparison:
    return Comparison(what, "us", costs[f"oarlock {key}"], "Gloo", costs[f"gloo {key}"], target)
