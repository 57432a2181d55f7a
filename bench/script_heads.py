"""What a restart saves of the imports' CPU time, over the beginnings of scripts in `heads`."""

import math
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from harness import Comparison
from job import OARLOCK, running

HEADS = Path(__file__).resolve().with_name("heads")
CORE, EXTRA = (sorted(HEADS.glob(f"{folder}/*.py")) for folder in ("core", "extra"))
VARIABLES = {"PYTHONPATH": str(HEADS / "local"), "HF_HUB_OFFLINE": "1"}
COST = re.compile(r"cost: (?P<seconds>\S+) s, (?P<own>\d+) of (?P<all>\d+) modules")
TARGET, SHARE_THAT_MUST_MEET_IT = 10, 0.95


def arguments_for(head: Path) -> list[object]:
    """The extra heads' libraries need another build of PyTorch, so they have their own Python."""
    return ["--python", Path(sys.prefix, "heads/bin/python"), head] if head in EXTRA else [head]


def measure(repeats: int) -> Iterator[Comparison]:
    """Each head runs once, since CPU time varies little and there are many."""
    costs = [
        (last_cost(head, "--max-restarts=1"), last_cost(head, "--cold-start"), head.stem)
        for head in CORE + EXTRA
    ]
    costs.sort(key=lambda cost: cost[0] / cost[1])
    saving = sum(cold >= TARGET * warm for warm, cold, _ in costs)
    must = math.ceil(SHARE_THAT_MUST_MEET_IT * len(costs))
    for which, (warm, cold, name), target in [
        ("the median head", costs[len(costs) // 2], None),
        (f"the 95th percentile; {saving} of {len(costs)} heads save 90%", costs[must - 1], TARGET),
        ("the worst head", costs[-1], None),
    ]:
        what = f"CPU time of a restarted task: {which} (`{name}`)"
        yield Comparison(what, "s", warm, "*`--cold-start`*", cold, target)


def last_cost(head: Path, option: str) -> float:
    with running([*OARLOCK, option, *arguments_for(head)], **VARIABLES) as job:
        found = [job.expect(COST.pattern) for _ in range(1 if option == "--cold-start" else 2)]
    print(f"{head.stem} {option}: {found[-1][0]}", file=sys.stderr)
    return float(found[-1]["seconds"])
