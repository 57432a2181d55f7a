"""Runs one training function many times, each in a stage, and interrupts it as the test says.

The first argument is a JSON list of trials. Each rank writes what it sees to files.
"""

import json
import os
import random
import signal
import sys
import time
from pathlib import Path

import numpy as np

import oarlock

ROWS, BATCH, EPOCHS = 12, 2, 2


class Abandoned(BaseException):
    """The trial is left for a job with another number of ranks to finish."""


class Trial:
    def __init__(self, name, kind, kills=(), abandon_after=None):
        self.name, self.kind = name, kind
        self._kills = list(kills)
        self._steps_left = abandon_after

    def before_step(self, step):
        """Steps count from 0, and the one after the last is "end"."""
        deaths = Path(f"{self.name}.deaths")
        count = len(deaths.read_text()) if deaths.exists() else 0
        if self._kills[count : count + 1] == [step] and oarlock.world_rank() == 0:
            oarlock.wait_for_checkpoint()
            deaths.write_text("x" * (count + 1))
            os.kill(os.getpid(), signal.SIGKILL)
        if self._steps_left is not None and step != "end":
            if self._steps_left == 0:
                raise Abandoned
            self._steps_left -= 1

    def keep_earlier_reports(self):
        """A restart takes back the reports since the newest checkpoint. A real program makes them
        again, but this one skips the trials that have ended."""
        if self._kills[:1] == [0] and not Path(f"{self.name}.deaths").exists():
            with oarlock.stage(f"before-{self.name}"):
                oarlock.save_checkpoint()

    def note(self, **values):
        with Path(f"{self.name}.{oarlock.world_rank()}.jsonl").open("a") as file:
            print(json.dumps(values), file=file)

    def note_batch(self, number, rows, noise=(), draws=()):
        self.note(batch=number, rows=list(map(int, rows)), draws=[*map(float, noise), *draws])


def draw():
    torch = sys.modules.get("torch")
    return [random.random(), np.random.rand(), torch.rand(()).item() if torch else 0]


def seed(value):
    random.seed(value)
    np.random.seed(value)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(value)


def run(train):
    for trial in (Trial(**one) for one in json.loads(sys.argv[1])):
        marks = [Path(f"{trial.name}.{rank}.done") for rank in range(oarlock.world_size())]
        if all(mark.exists() for mark in marks):
            continue
        trial.keep_earlier_reports()
        with oarlock.stage(trial.name):
            seed(oarlock.world_rank())
            try:
                result = train(trial)
            except Abandoned:
                continue
            trial.before_step("end")
            trial.note(result=result)
        marks[oarlock.world_rank()].touch()
        while not all(mark.exists() for mark in marks):
            time.sleep(0.005)
