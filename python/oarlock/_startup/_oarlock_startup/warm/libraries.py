"""The libraries that may be preloaded: those that the warm and cold comparison test covers."""

from __future__ import annotations

from dataclasses import dataclass

# Slow enough to import that a warm interpreter pays for itself.
HEAVY = frozenset(
    {
        "accelerate",
        "jax",
        "keras",
        "lightning",
        "numpy",
        "pandas",
        "pytorch_lightning",
        "scipy",
        "sklearn",
        "tensorflow",
        "torch",
        "transformers",
    }
)

TESTED = HEAVY | {
    "PIL",
    "cloudpickle",
    "h5py",
    "matplotlib",
    "oarlock",
    "psutil",
    "pyarrow",
    "safetensors",
    "torchmetrics",
    "tqdm",
    "typing_extensions",
    "yaml",
}

# MXNet takes its role from the environment at import, and a server never returns from it.
NEVER = frozenset({"mxnet"})


@dataclass(frozen=True)
class LazyPart:
    """A module that `library` imports on first use of any of the `signs`."""

    module: str
    library: str
    signs: frozenset[str]


LAZY_PARTS = (
    LazyPart(
        "torch._dynamo",
        "torch",
        frozenset({"optim", "DistributedDataParallel", "compile", "checkpoint", "_dynamo", "fsdp"}),
    ),
    LazyPart("keras", "tensorflow", frozenset({"keras"})),
)


def top_level(module: str) -> str:
    return module.partition(".")[0]
