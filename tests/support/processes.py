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


def facts_of(processes, fact):
    """`fact(process)` by process, leaving out those that have ended since they were listed."""
    facts = {}
    for process in processes:
        # The files of a process that is exiting belong to root.
        with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            facts[process] = fact(process)
    return facts


def running(text, processes):
    """Those of the processes that have `text` in their command line."""
    commands = facts_of(processes, psutil.Process.cmdline)
    return [process for process, command in commands.items() if text in " ".join(command)]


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
