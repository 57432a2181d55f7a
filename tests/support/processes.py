"""Finds a test's processes, however they were started or orphaned."""

import contextlib
from pathlib import Path

import psutil


def processes_with(variable, value):
    """The live processes that were started with `variable=value` in their environment."""
    entry = f"{variable}={value}".encode()
    found = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if entry in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                found.append(psutil.Process(pid))
    return found


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill_all(processes):
    """Kills the processes and returns a line about each."""
    killed = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            killed.append(f"{process.pid}: {' '.join(process.cmdline())}")
            process.kill()
    return killed
