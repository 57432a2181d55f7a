"""Submits jobs and follows them to their end."""

import json

from support.waiting import wait_until

# Tasks end together, so that a lead that ends the job does not cut the others short.
SHOW = """
    import glob, json, os, sys, time
    config = json.loads(os.environ["TF_CONFIG"])
    print(json.dumps({"args": sys.argv[1:], "config": config, "env": dict(os.environ)}))
    open(f"shown.{os.environ['OARLOCK_TASK']}", "w").close()
    while len(glob.glob("shown.*")) < sum(map(len, config["cluster"].values())):
        time.sleep(0.01)
"""

COUNT = """
    import sys, time
    import oarlock

    state = oarlock.load_checkpoint()
    first = state["step"] if state else 0
    print("from", first)
    for step in range(first + 1, int(sys.argv[1]) + 1):
        oarlock.save_checkpoint(step=step)
        oarlock.wait_for_checkpoint()
    if "stay" in sys.argv:
        print("ready")
        time.sleep(600)
"""


def submit(oarlock, *args, **options):
    """Returns the job's name."""
    return oarlock.cli("jobs", "submit", *args, **options).stdout.strip()


def wait(oarlock, name, code=0):
    return oarlock.cli("jobs", "wait", name, code=code)


def finish(oarlock, *args, **options):
    """Submits a job, waits for it to succeed and returns its name."""
    name = submit(oarlock, *args, **options)
    wait(oarlock, name)
    return name


def output(oarlock, *args, **options):
    """The same, but returns what its first worker printed."""
    return oarlock.logs(f"{finish(oarlock, *args, **options)}-worker-0")


def shown(oarlock, task):
    """What SHOW printed in the task."""
    return json.loads(oarlock.logs(task))


def refusal(oarlock, *args, **options):
    """The message with which a submission is refused, having left nothing behind."""
    before = set(oarlock.home.glob("jobs/*"))
    result = oarlock.cli("jobs", "submit", *args, code=2, **options)
    assert set(oarlock.home.glob("jobs/*")) == before
    return result.stderr


def wait_for_log(oarlock, name, text, count=1):
    wait_until(lambda: oarlock.logs(name).count(text) >= count, f"{text!r} in the log of {name}")


def roles_of(oarlock, name):
    """Each role's count, CPUs and MiB."""
    return {
        role["name"]: (role["count"], role["resources"]["cpus"], role["resources"]["memory"] >> 20)
        for role in oarlock.describe(name)["spec"]["roles"]
    }
