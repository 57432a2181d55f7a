"""What travels with a job: its code, a function's argument and result, and files between hosts."""

import json
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from checkpoints import PROGRAMS, figures_of
from harness import Comparison, Figures, medians
from job import MIB, OARLOCK, running
from ray_cluster import ray_cluster
from shell import Shell

FILES, LARGE_MIB = 1000, 256
# Node 1 gets an empty folder in place of node 0's, so that everything has to travel.
APART = ["unshare", "--mount", "sh", "-c", 'mount --bind "$1" "$2" && shift 2 && exec "$@"', "sh"]


def measure(repeats: int) -> Iterator[Comparison]:
    with tempfile.TemporaryDirectory() as folder:
        shell = Shell(folder)
        for index in range(FILES):
            path = shell.folder / "code" / str(index % 100) / f"{index}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"number = {index}\n" * 100)
        (shell.folder / "code/main.py").touch()
        yield shell.compare(
            repeats,
            f"submitting {FILES:,} files of code",
            [OARLOCK[0], "jobs", "submit", "code/main.py"],
            "*`cp -r`*",
            ["sh", "-c", 'cp -r code "$(mktemp -d)"'],
        )
        yield from between_hosts(shell, repeats)
    yield from calls(repeats)


def between_hosts(shell: Shell, repeats: int) -> Iterator[Comparison]:
    shutil.copy(PROGRAMS / "far_host.py", shell.folder / "code")
    (shell.folder / "large").mkdir()
    (shell.folder / "large/rows.npy").write_bytes(os.urandom(MIB) * LARGE_MIB)

    def piped(folder: str) -> Figures:
        sync = shell.timed("sync", "--file-system", ".")
        sync()
        copied = shell.timed("sh", "-c", f'tar -c {folder} | tar -x -C "$(mktemp -d)"')()["ms"]
        return {"copied": copied, "synced": copied + sync()["ms"]}

    ours, small, large, python = medians(
        "two hosts",
        repeats,
        partial(on_two_hosts, shell.folder),
        partial(piped, "code"),
        partial(piped, "large"),
        shell.timed(sys.executable, "-c", "import json, oarlock"),
    )
    files, size, pipe = f"{FILES:,} files", f"{LARGE_MIB} MiB", "a local `tar` pipe"
    what = f"a job with {files} of code, to its start on another host"
    yield Comparison(
        what, "ms", ours["start"], f"*{pipe}, and Python's start*", small["copied"] + python["ms"]
    )
    what = f"a dataset of {size} to another host"
    yield Comparison(what, "ms", ours["dataset"], f"*{pipe}*", large["copied"])
    for contents, name, floor in (size, "save", large), (files, "folder", small):
        what = f"a checkpoint of {contents} from another host, until durable"
        yield Comparison(what, "ms", ours[name], f"*{pipe}, and `sync`*", floor["synced"])


def on_two_hosts(folder: Path) -> Figures:
    variables = {"OARLOCK_SECRET": secrets.token_hex(32), "OARLOCK_HOME": str(folder)}
    hosts = [*OARLOCK, "--nnodes", 2, "--rdzv-endpoint", "127.0.0.1:29400", "--node-rank"]
    program = ["--dataset", f"rows={folder}/large", folder / "code/far_host.py", FILES, LARGE_MIB]
    with (
        tempfile.TemporaryDirectory() as empty,
        running([*hosts, 0, *program], **variables) as near,
        running([*APART, empty, folder, *hosts, 1], **variables) as far,
    ):
        near.expect("far task has started")
        figures = {"start": 1000 * near.elapsed()}
        figures |= json.loads(near.expect(r"figures (.*)\n")[1])
        near.finish()
        far.finish()
    return figures


def calls(repeats: int) -> Iterator[Comparison]:
    command = [sys.executable, PROGRAMS / "large_calls.py"]
    with ray_cluster(cpus=2) as variables:
        ours, theirs = medians(
            "large calls",
            repeats,
            partial(figures_of, *command, "oarlock", RAY_ADDRESS=""),
            partial(figures_of, *command, "ray", **variables),
        )
    for what, cost in ours.items():
        yield Comparison(what, "ms", cost, "Ray, tasks and object store", theirs[what])
