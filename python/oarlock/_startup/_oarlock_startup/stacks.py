"""Lets the agent see where the program is, even while it holds the GIL."""

from __future__ import annotations

import faulthandler
import os

# The agent uses the same two. Numbers, since importing `signal` takes milliseconds.
_OWN_THREAD_SIGNAL = 23  # SIGURG
_ALL_THREADS_SIGNAL = 55  # a real-time one


def offer_stacks() -> None:
    try:
        file = os.open(os.environ.pop("OARLOCK_STACK_FILE"), os.O_WRONLY | os.O_APPEND)
    except (KeyError, OSError):
        return
    faulthandler.register(_OWN_THREAD_SIGNAL, file, all_threads=False)
    faulthandler.register(_ALL_THREADS_SIGNAL, file, all_threads=True)
