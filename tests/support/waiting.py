"""Bounded waits, so that a test fails with a reason where it would otherwise hang."""

import time

# Generous, because it only matters when a test fails, and importing TensorFlow in several tasks on
# a busy machine takes a good part of it.
TIMEOUT = 120


def wait_until(condition, what, timeout=TIMEOUT):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.01)
    return value
