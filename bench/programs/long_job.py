"""Gives a job a long past: python long_job.py (reports COUNT VALUES | saves COUNT | log-as-csv)"""

import json
import sys

import oarlock

LOG = "log.jsonl"


def reports(count: int, values: int) -> None:
    """Also keeps the log that a script would keep by itself."""
    with open(LOG, "w") as log:
        for step in range(1, count + 1):
            metrics = {f"metric{index}": (index + 1) / step for index in range(values)}
            oarlock.report(metrics)
            print(json.dumps({"step": step, **metrics}), file=log)


def saves(count: int) -> None:
    oarlock.load_checkpoint()
    for step in range(count):
        oarlock.report(loss=1 / (step + 1))
        oarlock.save_checkpoint(step=step)


def log_as_csv() -> None:
    import pyarrow.csv
    import pyarrow.json

    table = pyarrow.json.read_json(LOG, pyarrow.json.ReadOptions(block_size=16 << 20))
    pyarrow.csv.write_csv(table, sys.stdout.buffer)


{"reports": reports, "saves": saves, "log-as-csv": log_as_csv}[sys.argv[1]](*map(int, sys.argv[2:]))
