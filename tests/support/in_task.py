"""For functions that run in a task. It imports little, so that tasks start quickly."""

import os
import signal
import time
from pathlib import Path


def restarts():
    return int(os.environ["TORCHELASTIC_RESTART_COUNT"])


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def announce(event):
    Path(event).touch()


def wait_for(event):
    while not Path(event).exists():
        time.sleep(0.005)


def sleep():
    time.sleep(600)
