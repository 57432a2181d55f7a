"""Scripts that report and save, and what the command line says of them afterwards."""

import json
import textwrap
from pathlib import Path

from support.launcher import BINARY
from support.programs import write_gang_script

PRELUDE = """
import os, sys, time
import oarlock
if oarlock.in_job():
    import gang

def die():
    os.kill(os.getpid(), 9)

def error_of(call, *arguments, **keywords):
    try:
        call(*arguments, **keywords)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
"""

# Goes on from its checkpoint up to the step in its argument, and says where it began.
COUNT = """
    state = oarlock.load_checkpoint()
    print("from", state and state["step"])
    for step in range(state["step"] + 1 if state else 1, int(sys.argv[1]) + 1):
        oarlock.report(loss=1 / step)
        oarlock.save_checkpoint(step=step, padding=bytes(1000))
"""


def write_script(oarlock, text):
    """Writes `train.py`, with the names in PRELUDE defined."""
    return write_gang_script(oarlock, PRELUDE + textwrap.dedent(text))


def run_script(oarlock, text, *options, arguments=(), name="job", **expected):
    return oarlock.run("-n", name, *options, write_script(oarlock, text), *arguments, **expected)


def run_with_small_disk(oarlock, folder, size, *arguments):
    """Runs `oarlock run` where, for it alone, `folder` is an empty file system of that size."""
    folder.mkdir(parents=True, exist_ok=True)
    mount = f'mount -t tmpfs -o size={size} tmpfs "$0" && exec "$@"'
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, folder]
    return oarlock.spawn(*private, BINARY, "run", *arguments).wait()


def reports_of(oarlock, *options, job="job"):
    return json.loads(oarlock.cli("jobs", "metrics", job, "--json", *options).stdout)


def values_of(oarlock, metric, *options, job="job"):
    return [report["values"][metric] for report in reports_of(oarlock, *options, job=job)]


def checkpoints_of(oarlock, *options, job="job"):
    return json.loads(oarlock.cli("jobs", "checkpoints", job, "--json", *options).stdout)


def checkpoint_paths(oarlock, job="job"):
    return [Path(checkpoint["path"]) for checkpoint in checkpoints_of(oarlock, job=job)]


def job_folder(oarlock, job="job"):
    return oarlock.home / "jobs" / job
