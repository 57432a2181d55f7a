"""Machines made of namespaces, on a bridge that has no route out."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from string import Template

import psutil

from support.command import Command
from support.launcher import BINARY, PYTHON_BIN, Launcher
from support.processes import running
from support.waiting import TIMEOUT

SYSTEM_PATH = os.pathsep.join([str(PYTHON_BIN), os.environ["PATH"], "/usr/sbin"])

CUT_OFF = Template("""
table inet cut {
    chain input {
        type filter hook input priority 0; iifname != "lo" ip saddr $peers counter drop;
    }
    chain output {
        type filter hook output priority 0; oifname != "lo" ip daddr $peers counter drop;
    }
}
""")


class Namespaces:
    """They have no names, so they go when their last process does."""

    def __init__(self):
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "--uts", "sh", "-c", "echo; read line"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert self._holder.stdout.readline(), "cannot make namespaces; use scripts/loopback-only"
        self.pid = self._holder.pid
        self.enter = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--uts"]

    def configure(self, *argv, input=None):
        argv = [*self.enter, *map(str, argv)]
        return subprocess.check_output(argv, input=input, text=True, env={"PATH": SYSTEM_PATH})

    def ip(self, *commands):
        self.configure("ip", "-batch", "-", input="\n".join(commands))

    def processes(self):
        network = os.readlink(f"/proc/{self.pid}/ns/net")
        found = []
        for pid in psutil.pids():
            with contextlib.suppress(OSError, psutil.Error):
                if pid != self.pid and os.readlink(f"/proc/{pid}/ns/net") == network:
                    found.append(psutil.Process(pid))
        return found

    def freeze(self):
        """Looks again until nothing is new, since a process may fork while the others stop."""
        stopped = set()
        while awake := set(self.processes()) - stopped:
            _signal_all(awake, signal.SIGSTOP)
            stopped |= awake

    def thaw(self):
        _signal_all(self.processes(), signal.SIGCONT)

    def kill(self):
        """As a power cut does: no process lives to see another die."""
        self.freeze()
        _signal_all(self.processes(), signal.SIGKILL)

    def close(self):
        self.kill()
        self._holder.communicate()


class Machine(Namespaces):
    """Every machine sees its own disk at the path `mount`. The test sees it at `disk`."""

    def __init__(self, index, mount, switch, count):
        super().__init__()
        self.name, self.address, self.interface = f"node{index}", _address(index), f"wire{index}"
        self.mount, self.disk = mount, mount / self.name
        self._daemons = []
        for folder in ("home", "tmp", "etc"):
            (self.disk / folder).mkdir(parents=True)
        switch.ip(
            f"link add port{index} type veth peer name {self.interface} netns {self.pid}",
            f"link set port{index} master switch up",
        )
        self.ip(
            "link set lo up",
            f"address add {self.address}/24 dev {self.interface}",
            f"link set {self.interface} up",
        )
        self.configure("hostname", self.name)
        self.configure("mount", "--no-mtab", "--types", "tmpfs", "tmpfs", "/dev/shm")
        self._keep_name_lookups_here(index, count)
        self.configure("mount", "--no-mtab", "--bind", self.disk, mount)
        self.env = {"HOME": str(mount / "home"), "TMPDIR": str(mount / "tmp")}

    def _keep_name_lookups_here(self, index, count):
        # As on Debian, a machine's own name leads to loopback, which is no use to its peers.
        names = [f"{'127.0.1.1' if n == index else _address(n)} node{n}\n" for n in range(count)]
        for name, text in {
            "hosts": "".join(["127.0.0.1 localhost\n", *names]),
            "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
            "resolv.conf": "nameserver 127.0.0.1\n",
        }.items():
            (self.disk / "etc" / name).write_text(text)
            self.configure("mount", "--no-mtab", "--bind", self.disk / "etc" / name, f"/etc/{name}")

    def start_daemon(self, *argv, env):
        """Neither it nor its descendants count as left behind by a test."""
        argv = [*self.enter, "env", "--chdir", self.env["HOME"], *map(str, argv)]
        self._daemons.append(Command(argv, cwd="/", env={"PATH": SYSTEM_PATH} | self.env | env))
        return self._daemons[-1]

    def job_processes(self):
        daemons = set()
        for daemon in self._daemons:
            if daemon.process.poll() is None:
                root = psutil.Process(daemon.process.pid)
                daemons.update([root, *root.children(recursive=True)])
        processes = self.processes()
        daemons -= set(running("ray::Node", processes))
        return [each for each in processes if each not in daemons]

    def cut_off(self, peers="0.0.0.0/0"):
        self.configure("nft", "--file", "-", input=CUT_OFF.substitute(peers=peers))

    def dropped_packets(self):
        rules = self.configure("nft", "list table inet cut")
        return sum(map(int, re.findall(r"packets (\d+)", rules)))

    def reconnect(self):
        self.configure("nft", "delete table inet cut")

    def listening_sockets(self):
        return self.configure("ss", "--no-header", "-ltux").splitlines()

    def shared_memory_files(self):
        return os.listdir(f"/proc/{self.pid}/root/dev/shm")

    def close(self):
        super().close()
        for daemon in self._daemons:
            daemon.wait()
            daemon.close()


class Network(contextlib.ExitStack):
    def __init__(self, count):
        super().__init__()
        # Not under pytest's folder, whose path is too long for Ray's sockets.
        mount = Path(tempfile.mkdtemp(prefix=""))
        self.callback(shutil.rmtree, mount)
        switch = self.enter_context(contextlib.closing(Namespaces()))
        switch.ip("link add switch type bridge", "link set switch up")
        self.machines = [
            self.enter_context(contextlib.closing(Machine(index, mount, switch, count)))
            for index in range(count)
        ]


class Host(Launcher):
    """Runs `oarlock` on a machine. `cwd` and `home` are paths for the test, not for commands."""

    def __init__(self, machine, folder="user", env=None):
        (machine.disk / folder).mkdir()
        super().__init__(machine.disk / folder)
        self.machine = machine
        self.env |= (
            machine.env | {"OARLOCK_HOME": str(self.as_seen_inside(self.home))} | (env or {})
        )
        self._enter = [*machine.enter, "env", "--chdir", self.as_seen_inside(self.cwd)]

    def as_seen_inside(self, path):
        return self.machine.mount / path.relative_to(self.machine.disk)

    def write(self, name, text):
        return self.as_seen_inside(super().write(name, text))

    def processes(self):
        return self.machine.job_processes()

    def scratch_folders(self):
        return list((self.machine.disk / "tmp").glob("oarlock-*"))

    def _query(self, *args):
        argv = [*self._enter, BINARY, "jobs", *map(str, args)]
        return subprocess.check_output(argv, env=self.env, timeout=TIMEOUT).decode(errors="replace")

    def _track(self, kind, argv, env, **options):
        return super()._track(kind, [*self._enter, *argv], env, **options)


def _address(index):
    return f"10.77.0.{index + 1}"


def _signal_all(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)
