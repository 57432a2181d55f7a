"""Small programs that several test files launch."""

PRINT_ENVIRONMENT = """
    import json, os
    print(json.dumps(dict(os.environ)))
"""

SLEEP = """
    import time
    print("ready")
    time.sleep(600)
"""

# Written beside a script as `gang.py`, to order its tasks without sleeping.
GANG = """
    import os, pathlib, time

    task = os.environ["OARLOCK_TASK"]
    rank = int(os.environ.get("RANK", -1))
    attempt = int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))

    def announce(event):
        pathlib.Path(f"{event}.{attempt}").touch()

    def wait_for(event):
        while not os.path.exists(f"{event}.{attempt}"):
            time.sleep(0.005)

    def sleep():
        time.sleep(600)
"""


def write_gang_script(oarlock, text):
    """Writes a script that may `import gang`."""
    oarlock.write("gang.py", GANG)
    return oarlock.write("train.py", text)


def announce(oarlock, event, attempt=0):
    """Releases the tasks that are in `gang.wait_for(event)`."""
    (oarlock.cwd / f"{event}.{attempt}").touch()


def environments(oarlock, *options, env=None):
    """Each task's environment under the given options of `oarlock run`."""
    script = oarlock.write("environment.py", PRINT_ENVIRONMENT)
    printed = oarlock.run(*options, script, env=env).json_by_task()
    assert printed
    return printed
