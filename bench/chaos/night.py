"""A job goes through seeded faults, and must end as if there had been none."""

import random
import sys
import time
from collections.abc import Sequence

from chaos import faults as f
from chaos.footprint import Footprint
from chaos.gang import HOSTS, Gang
from support.sites import HostsSite

# The second fault of a blow strikes while the job is recovering from the first.
Blow = tuple[f.Fault, ...]

# With the controller's kill, 100 faults. Few are of the kinds that take ten seconds to notice.
FULL: list[Blow] = [
    *[(f.kill_task,)] * 14,
    *[(f.kill_agent,)] * 4,
    *[(f.kill_keeper,), (f.reboot_host,)] * 2,
    *[(f.pause_task,), (f.pause_host,), (f.drop_packets,)] * 4,
    *[(f.freeze_task,)] * 2,
    (f.split_hosts,),
    *[(f.freeze_host,), (f.cut_off_host,)] * 2,
    *[(f.kill_interpreter, f.kill_task)] * 5,
    *[(f.kill_task, f.kill_task)] * 5,
    *[(f.kill_task, f.kill_agent), (f.kill_agent, f.kill_interpreter)] * 3,
    *[(f.kill_task, f.pause_host), (f.kill_task, f.drop_packets)] * 3,
    *[(f.kill_agent, f.kill_task), (f.kill_agent, f.drop_packets)] * 2,
    (f.kill_task, f.freeze_host),
    (f.kill_task, f.cut_off_host),
    (f.cut_off_host, f.kill_task),
]
LONGEST_DELAY = 0.3


def survive(blows: Sequence[Blow], seed: int, *options: object) -> list[Footprint]:
    """Shuffles the blows, and kills the controller after half of them.

    Each half spares one agent, first a remote one and then the controller's own, so that a leak
    would have time to show.
    """
    chance = random.Random(seed)
    blows = chance.sample(blows, len(blows))
    middle = len(blows) // 2
    with HostsSite(HOSTS) as site:
        gang = Gang(site, "broken", *options)
        gang.start()
        footprints = _endure(gang, blows[:middle], chance, spared_agent=1)
        _strike(gang, (f.kill_controller,), chance, spared_agent=0)
        footprints += _endure(gang, blows[middle:], chance, spared_agent=0)
        gang.ask_to_finish()
        results, reports = gang.outcome()
        gang.check_that_nothing_is_left()
        gang.check_checkpoints()

        steps = results["worker-0"]["steps"]
        unbroken = Gang(site, "unbroken")
        unbroken.start("--steps", steps)
        expected_results, expected_reports = unbroken.outcome()
        assert unbroken.attempts() == 1
        assert results == expected_results, f"{results} and not {expected_results}"
        assert len(expected_reports) == steps
        assert reports == expected_reports, "the reports differ from the unbroken run's"
        _log(f"{steps} steps in {gang.attempts()} attempts gave the bits of an unbroken run")
    return footprints


def count_faults(blows: Sequence[Blow]) -> int:
    return sum(map(len, blows)) + 1


def _endure(
    gang: Gang, blows: Sequence[Blow], chance: random.Random, spared_agent: int
) -> list[Footprint]:
    gang.wait_until_training()
    (agent,) = gang.agents(spared_agent)
    count = sum(map(len, blows))
    footprints = [
        Footprint(f"a controller, through {count} faults", gang.controller()),
        Footprint(f"node {spared_agent}'s agent, through {count} faults", agent),
    ]
    for blow in blows:
        _strike(gang, blow, chance, spared_agent)
        for footprint in footprints:
            footprint.sample()
    return footprints


def _strike(gang: Gang, blow: Blow, chance: random.Random, spared_agent: int) -> None:
    attempts, started = gang.attempts(), time.monotonic()
    for fault in blow:
        host = chance.choice(f.targets(fault, spared_agent))
        time.sleep(chance.uniform(0, LONGEST_DELAY))
        _log(f"{fault.__name__} on node {host}", end=", ")
        fault(gang, host, chance.random())
    gang.wait_until_training()
    _log(
        f"training after {time.monotonic() - started:.1f} s, restarts: {gang.attempts() - attempts}"
    )


def _log(text: str, end: str = "\n") -> None:
    print(text, end=end, file=sys.stderr, flush=True)
