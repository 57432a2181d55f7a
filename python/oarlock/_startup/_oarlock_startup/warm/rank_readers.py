"""Libraries that note their rank at import, in one known place that a task can put right."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

RANK_VARIABLES = frozenset({"RANK", "LOCAL_RANK"})


def _renew_lightning(module: Any) -> None:
    module.rank_zero_only.rank = module._get_rank() or 0


def _renew_torchmetrics(module: Any) -> None:
    module.rank_zero_only.rank = int(os.environ.get("LOCAL_RANK", 0))


# By module and function. A version that reads a rank anywhere else starts cold.
_RENEWALS: dict[tuple[str, str], Callable[[Any], None]] = {
    ("lightning.fabric.utilities.rank_zero", "_get_rank"): _renew_lightning,
    ("lightning_fabric.utilities.rank_zero", "_get_rank"): _renew_lightning,
    ("torchmetrics.utilities.prints", "<module>"): _renew_torchmetrics,
}


def known_reader(frame: FrameType) -> tuple[str, str] | None:
    """`frame` is reading a variable, perhaps on its caller's behalf."""
    while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc"):
        frame = frame.f_back
    reader = frame.f_globals.get("__name__", ""), frame.f_code.co_name
    return reader if reader in _RENEWALS else None


def renew_rank(reader: tuple[str, str]) -> None:
    _RENEWALS[reader](sys.modules[reader[0]])
