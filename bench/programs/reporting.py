"""Times `report` and a line of JSON in a log file, in nanoseconds a call."""

import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import TextIO

from measuring import milliseconds, publish

import oarlock

BURST = 1000
FLOOD = 300_000


def report(count: int) -> None:
    for step in range(count):
        oarlock.report(loss=step / 7, accuracy=0.93)


def log(file: TextIO, count: int) -> None:
    for step in range(count):
        file.write(json.dumps({"loss": step / 7, "accuracy": 0.93}) + "\n")
        file.flush()


def cost_in_bursts(record: Callable[[int], None]) -> float:
    """The gaps stand for training steps, during which whatever is queued drains."""
    costs = []
    for _ in range(25):
        costs.append(milliseconds(lambda: record(BURST)) * 1e6 / BURST)
        time.sleep(0.02)
    return statistics.median(costs)


with open("metrics.jsonl", "w") as file:
    publish(
        {
            "log": cost_in_bursts(partial(log, file)),
            "report": cost_in_bursts(report),
            "flood": milliseconds(lambda: report(FLOOD)) * 1e6 / FLOOD,
        }
    )
