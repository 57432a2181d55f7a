"""Floods of output, and the `oarlock jobs` commands on jobs with a long past."""

import sys
import tempfile
from collections.abc import Callable, Iterator

from checkpoints import PROGRAMS
from harness import NEARLY, Comparison, medians
from job import OARLOCK
from launch import TORCHRUN
from shell import Shell

LONG_JOB = PROGRAMS / "long_job.py"
JOBS = (OARLOCK[0], "jobs")


def measure(repeats: int) -> Iterator[Comparison]:
    for part in floods, metrics, long_pasts:
        with tempfile.TemporaryDirectory() as folder:
            yield from part(Shell(folder), repeats)


def floods(shell: Shell, repeats: int) -> Iterator[Comparison]:
    what = "2 tasks print 1M lines each"
    (shell.folder / "lines").write_bytes((b"x" * 63 + b"\n") * 10**6)
    tasks = ["--nproc-per-node", 2, "--no-python", "cat", "lines"]
    by_hand = 'for n in 0 1; do cat lines | tee "log$n" | sed "s/^/[worker-$n] /" & done; wait'
    ours, torchrun, pipes = medians(
        what,
        repeats,
        shell.timed(*OARLOCK, *tasks),
        shell.timed(*TORCHRUN, "--tee", 3, *tasks),
        shell.timed("sh", "-c", by_hand),
    )
    yield Comparison(what, "ms", ours["ms"], "torchrun with `--tee`", torchrun["ms"])
    yield Comparison(what, "ms", ours["ms"], "`tee` and `sed`", pipes["ms"])
    shell.run(*OARLOCK, "-n", "flood", *tasks)
    logs = sorted(shell.folder.glob("jobs/flood/logs/*/*"))
    yield shell.compare(
        repeats, "`logs` of them", [*JOBS, "logs", "flood"], "`sed`", ["sed", "s/^/[task] /", *logs]
    )


def metrics(shell: Shell, repeats: int) -> Iterator[Comparison]:
    for reports, values in (300_000, 4), (500, 2000):
        name, what = f"values-{values}", f"{reports:,} reports of {values:,} numbers"
        shell.run(*OARLOCK, "-n", name, LONG_JOB, "reports", reports, values)
        as_csv = [sys.executable, LONG_JOB, "log-as-csv"]
        table, csv, json, peer = (
            costs["ms"]
            for costs in medians(
                what,
                repeats,
                *(
                    shell.timed(*JOBS, "metrics", name, *form)
                    for form in ([], ["--csv"], ["--json"])
                ),
                shell.timed(*as_csv),
            )
        )
        for command, ours in ("metrics", table), ("metrics --csv", csv), ("metrics --json", json):
            yield Comparison(f"`{command}` of {what}", "ms", ours, "pyarrow, JSON log to CSV", peer)


def long_pasts(shell: Shell, repeats: int) -> Iterator[Comparison]:
    for count in 100, 1000:
        shell.run(*OARLOCK, "-n", f"saves-{count}", LONG_JOB, "saves", count)

    def against_a_tenth(what: str, command: Callable[[int], list[object]]) -> Comparison:
        few, many = medians(what, repeats, shell.timed(*command(100)), shell.timed(*command(1000)))
        return Comparison(what, "ms", many["ms"], "*10 x 100*", 10 * few["ms"], NEARLY)

    def restarting(count: int) -> list[object]:
        script = f'echo attempt; [ "$TORCHELASTIC_RESTART_COUNT" = {count} ]'
        return [*OARLOCK, "--max-restarts", count, "--no-python", "sh", "-c", script]

    yield against_a_tenth(
        "`checkpoints` of 1,000", lambda count: [*JOBS, "checkpoints", f"saves-{count}"]
    )
    yield against_a_tenth(
        "resuming after 1,000 checkpoints",
        lambda count: [*OARLOCK, "-n", f"saves-{count}", "--resume", LONG_JOB, "saves", 0],
    )
    yield against_a_tenth("a job that restarts 1,000 times", restarting)
    for count in 100, 1000:
        shell.run(*OARLOCK, "-n", f"restarts-{count}", *restarting(count)[len(OARLOCK) :])
    for command in "describe", "logs":
        yield against_a_tenth(
            f"`{command}` after 1,000 restarts",
            lambda count, command=command: [*JOBS, command, f"restarts-{count}"],
        )
