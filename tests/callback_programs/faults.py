"""Brings a kill and then a preemption to a training program, each at a known step."""

import contextlib
import os
import signal
import sys
import time

import oarlock

KILL_STEP, STOP_STEP = 6, 10
# The test names the faults that this run of the job is to meet.
WANTED = sys.argv[1:]


def before_step(step):
    """Steps count from 1."""
    if oarlock.world_rank() == 0:
        print(f"step {step}")
    first_attempt = os.environ["OARLOCK_ATTEMPT"] == "0"
    is_victim = oarlock.world_rank() == min(1, oarlock.world_size() - 1)
    if "kill" in WANTED and step == KILL_STEP and first_attempt and is_victim:
        os.kill(os.getpid(), signal.SIGKILL)
    if "stop" in WANTED and step == STOP_STEP:
        print("waiting for a preemption")
        while not oarlock.should_stop():
            time.sleep(0.01)


def after_training():
    """Kills the program the first time that it gets this far."""
    with contextlib.suppress(FileExistsError):
        os.mkdir("has-trained")
        os.kill(os.getpid(), signal.SIGKILL)
