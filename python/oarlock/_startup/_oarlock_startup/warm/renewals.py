"""What a task makes anew for itself, so that it need not import the library that holds it."""

import itertools
import os
import random
import sys
import tempfile
from collections.abc import Callable
from types import FrameType
from typing import Any


def _renew_process_key(module: Any) -> None:
    module.current_process().authkey = os.urandom(32)


def _renew_rich(module: Any) -> None:
    if hasattr(module, "_id_generator"):
        module._id_generator = itertools.count(random.getrandbits(24))


def _renew_sympy(module: Any) -> None:
    module.Dummy._base_dummy_index = random.Random().randint(10**6, 9 * 10**6)


# For the draws that `draws` cannot trace.
OF_MODULES: dict[str, Callable[[Any], object]] = {
    # Its draws only stagger retries. They are made again for the sake of a program's own seed.
    "jax._src.clusters.k8s_cluster": lambda module: module.np.random.rand(5 + 8),
    # Its draws name a session of its telemetry, which it shares with child processes anyway.
    "mlflow": lambda _: None,
    "multiprocess.process": _renew_process_key,
    "multiprocessing.process": _renew_process_key,
    # wandb loads it. Its draw only names the origin of log records that were given none.
    "opentelemetry.sdk.logs._internal": lambda _: None,
    "rich.style": _renew_rich,
    # Its draws end up only in examples in its docstrings.
    "scipy.stats._new_distributions": lambda _: None,
    "scipy.stats._distribution_infrastructure": lambda _: None,
    "sympy.core.symbol": _renew_sympy,
    "numpy.random.mtrand": lambda module: module.seed(),
    # `torch.seed()` would also queue a seed for the GPUs, which draw their own.
    "torch": lambda module: module.default_generator.seed(),
}


def _lightning_rank(module: Any) -> int:
    return int(module._get_rank() or 0)


# By the module and function that read a rank. A version that reads one anywhere else is a hazard.
_RANKS: dict[tuple[str, str], Callable[[Any], int]] = {
    ("lightning.fabric.utilities.rank_zero", "_get_rank"): _lightning_rank,
    ("lightning_fabric.utilities.rank_zero", "_get_rank"): _lightning_rank,
    ("torchmetrics.utilities.prints", "<module>"): lambda _: int(os.getenv("LOCAL_RANK", 0)),
}


def for_reader(variable: str | bytes, frame: FrameType) -> Callable[[], None] | None:
    """`frame` is reading the variable, perhaps on its caller's behalf."""
    if variable not in ("RANK", "LOCAL_RANK"):
        return None
    while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc"):
        frame = frame.f_back
    name = frame.f_globals.get("__name__", "")
    if (rank := _RANKS.get((name, frame.f_code.co_name))) is None:
        return None
    module = sys.modules[name]
    return lambda: setattr(module.rank_zero_only, "rank", rank(module))


def renew_folder(folder: Any) -> None:
    """Gives a TemporaryDirectory a new folder, which goes when the object or the task does."""
    fresh = tempfile.TemporaryDirectory(*folder._made_with[0], **folder._made_with[1])
    folder.name, folder._finalizer, folder._made_with = fresh.name, fresh._finalizer, fresh  # type: ignore[attr-defined]
