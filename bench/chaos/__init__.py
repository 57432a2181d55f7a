"""DDP on three hosts through 100 seeded faults. OARLOCK_CHAOS_SEED chooses another order."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator
from pathlib import Path

# The hosts are the ones that the tests use.
sys.path.append(str(Path(__file__).resolve().parents[2] / "tests"))

from chaos.footprint import Footprint, early_and_late
from chaos.night import FULL, survive
from harness import Comparison


def survive_a_hundred_faults() -> list[Footprint]:
    seed = int(os.environ.get("OARLOCK_CHAOS_SEED", 0))
    # Longer than it takes to notice a lost host, so that each fault meets its own defence.
    footprints = survive(FULL, seed, "--hang-timeout", 15)
    for footprint in footprints:
        footprint.check_that_it_is_flat()
    return footprints


def measure(_repeats: int) -> Iterator[Comparison]:
    """Runs once, and raises unless the job ends with the same bits and leaves nothing behind."""
    transcripts = io.StringIO()
    try:
        with contextlib.redirect_stdout(transcripts):
            footprints = survive_a_hundred_faults()
    except Exception as error:
        error.add_note(transcripts.getvalue())
        raise
    for footprint in footprints:
        early, late = early_and_late(footprint.mebibytes)
        yield Comparison(f"memory of {footprint.name}", "MiB", late, "*its first quarter*", early)
