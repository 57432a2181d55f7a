"""Turns a fresh fork of the warm interpreter into a task."""

from __future__ import annotations

import ctypes
import io
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any

from .. import wire

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl


def become_task(channel: socket.socket, agent_pid: int) -> None:
    """Raises EOFError if the agent has gone or no longer wants the task."""
    os.setsid()
    # Python 3.11 leaves the parent's thread id here after a fork.
    threading.main_thread()._set_native_id()  # type: ignore[attr-defined]
    with channel:
        setup, descriptors = wire.receive(channel)
    # Set any earlier, the signal would come when the intermediate parent exits.
    _prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != agent_pid:
        raise EOFError("the agent has gone")
    os.environ.update(entry.split("=", 1) for entry in setup["environment"])
    for number, stream in enumerate((sys.__stdin__, sys.__stdout__, sys.__stderr__)):
        assert stream is not None
        os.dup2(descriptors[number], number)
        os.close(descriptors[number])
        _reopen(stream, number)


def before_reading_input(action: Callable[[], None]) -> None:
    """Calls `action` whenever `sys.stdin` is about to use up some of its input."""
    raw: Any = sys.stdin.buffer.raw  # type: ignore[union-attr]
    for name in "readall", "readinto":
        read = getattr(raw, name)
        setattr(raw, name, lambda *into, read=read: (action(), read(*into))[1])


def _reopen(stream: io.TextIOWrapper, descriptor: int) -> None:
    """A stream remembers whether it can seek. Log handlers hold it, so it changes in place."""
    mode = "rb" if descriptor == 0 else "wb"
    raw = io.FileIO(descriptor, mode, closefd=False)
    raw.name = stream.name
    io.TextIOWrapper.__init__(
        stream,
        io.BufferedReader(raw) if descriptor == 0 else raw,
        stream.encoding,
        stream.errors,
        newline="\n",
        line_buffering=stream.line_buffering,
        write_through=stream.write_through,
    )
