"""The job that the faults are aimed at, seen from outside."""

import json
import os
import re
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from support.processes import facts_of, is_alive
from support.sites import HostsSite
from support.waiting import wait_until

PROGRAM = Path(__file__).parents[1] / "programs" / "chaos_training.py"
HOSTS = 3
KEPT = 3


class Gang:
    """One rank on each host. Restarts follow the default rules, so a wrong diagnosis ends it."""

    def __init__(self, site: HostsSite, name: str, *options: object) -> None:
        self.site, self.name, self._options = site, name, options
        self._folder = site.front.home / "jobs" / name
        site.front.write("train.py", PROGRAM.read_text())
        # Beside the code, it would be copied with it. A prime, so that epochs end unevenly.
        rows = np.random.default_rng(0).standard_normal((1009, 16), np.float32)
        np.savez(site.front.cwd.parent / "rows.npz", x=rows, y=np.sin(rows.sum(axis=1)))

    def start(self, *arguments: object) -> None:
        options = ("-n", self.name, "--resume", "--keep", KEPT, "--dataset", "train=../rows.npz")
        quiet = ("--env", "TORCH_CPP_LOG_LEVEL=ERROR")
        self.command = self.site.start(*options, *quiet, *self._options, "train.py", *arguments)

    def controller(self) -> psutil.Process:
        return psutil.Process(self.command.process.pid)

    def agents(self, host: int) -> list[psutil.Process]:
        commands = facts_of(self._processes(host, "oarlock"), psutil.Process.cmdline)
        return [each for each, argv in commands.items() if "".join(argv[1:2]).endswith("agent")]

    def tasks(self, host: int) -> list[psutil.Process]:
        return self._pythons(host, writing_to="pipe:")

    def interpreters(self, host: int) -> list[psutil.Process]:
        return self._pythons(host, writing_to="/memfd:")

    def attempts(self) -> int:
        return len(self.site.front.describe(self.name)["attempts"])

    def wait_until_training(self) -> None:
        """Until ranks that have committed a checkpoint commit another, and are all still alive."""
        seen: dict[tuple[int, ...], int] = {}

        def has_progressed() -> bool:
            assert self.command.process.poll() is None, f"it ended:\n{self.command.stderr[-4000:]}"
            newest = self._newest_checkpoint()
            pids = tuple(map(int, re.findall(r"process (\d+)\n", self.command.stdout)[-HOSTS:]))
            if len(pids) < HOSTS or not all(map(is_alive, pids)):
                return False
            return newest > seen.setdefault(pids, newest)

        wait_until(has_progressed, "training to go on")

    def ask_to_finish(self) -> None:
        (self.site.front.machine.disk / "home" / "finish").touch()

    def outcome(self) -> tuple[dict[str, dict], list[dict]]:
        """Each rank's last words and the job's reports. It waits as long as saves go on."""
        while self.command.process.poll() is None:
            wait_until(partial(self._has_moved_on, self._newest_checkpoint()), "a checkpoint")
        results = self.site.finish(self.command).json_by_task()
        assert len(results) == HOSTS, results
        reports = self.site.front.cli("jobs", "metrics", self.name, "--json").stdout
        return results, [each["values"] for each in json.loads(reports) if not each["superseded"]]

    def check_that_nothing_is_left(self) -> None:
        for host in self.site.hosts:
            host.wait_until_no_process_is_left()
            machine = host.machine
            left = (
                machine.listening_sockets() + machine.shared_memory_files() + host.scratch_folders()
            )
            assert not left, f"left on {machine.name}: {left}"

    def check_checkpoints(self) -> None:
        self.site.front.cli("jobs", "checkpoints", self.name, "--verify")
        kept = os.listdir(self._folder / "checkpoints")
        assert len(kept) == KEPT, f"the folder of checkpoints holds {kept}"

    def _has_moved_on(self, checkpoint: int) -> bool:
        return self.command.process.poll() is not None or self._newest_checkpoint() > checkpoint

    def _newest_checkpoint(self) -> int:
        folders = self._folder.glob("checkpoints/checkpoint_*")
        return max((int(folder.name.split("_")[1]) for folder in folders), default=0)

    def _processes(self, host: int, name: str) -> list[psutil.Process]:
        names = facts_of(self.site.hosts[host].processes(), psutil.Process.name)
        return [process for process, its in names.items() if its.startswith(name)]

    def _pythons(self, host: int, writing_to: str) -> list[psutil.Process]:
        outputs = facts_of(self._processes(host, "python"), _standard_output)
        return [process for process, output in outputs.items() if output.startswith(writing_to)]


def _standard_output(process: psutil.Process) -> str:
    try:
        return os.readlink(f"/proc/{process.pid}/fd/1")
    except OSError:
        raise psutil.NoSuchProcess(process.pid) from None
