"""Runs one program warm and cold, and checks that nobody could tell the difference."""

import difflib
import re
from dataclasses import dataclass

# The time and thread in the log lines of TensorFlow and PyTorch's C++.
NATIVE_LOG_STAMP = re.compile(r"[IWE]\d{3,4} [\d:.]+ +\d* ?")
TASK_LINE = re.compile(r"^\[[a-z]+-\d+\] .*$", re.MULTILINE)


@dataclass(frozen=True)
class Outcome:
    start: str
    reason: str
    preloaded: list[str]
    stdout: list[str]
    stderr: list[str]


def task_lines(text):
    """Each task's lines in their own order, one task after another."""
    lines = TASK_LINE.findall(NATIVE_LOG_STAMP.sub("", text))
    return sorted(lines, key=lambda line: line.partition(" ")[0])


def run_once(oarlock, name, *arguments, **options):
    result = oarlock.run("--name", name, *arguments, **options)
    job = oarlock.describe(name)
    streams = task_lines(result.stdout), task_lines(result.stderr)
    return Outcome(job["start"], job["start_reason"], job["preloaded"], *streams)


def logged_lines(oarlock, name):
    return NATIVE_LOG_STAMP.sub("", oarlock.logs(name)).splitlines()


def assert_same(default, cold):
    assert default == cold, "\n".join(difflib.unified_diff(cold, default, "cold", "default", n=1))


def compare(oarlock, files, *arguments, start="warm", **options):
    """Returns the outcome without `--cold-start`. `arguments` default to train.py."""
    for name, text in ({"train.py": files} if isinstance(files, str) else files).items():
        oarlock.write(name, text)
    arguments = arguments or ("train.py",)
    default = run_once(oarlock, "default", *arguments, **options)
    assert default.start == start, default.reason
    cold = run_once(oarlock, "cold", "--cold-start", *arguments, **options)
    assert cold.start == "cold"
    assert_same(default.stdout, cold.stdout)
    assert_same(default.stderr, cold.stderr)
    # Tracebacks are only in the logs, where the two streams interleave by chance.
    assert_same(*(sorted(logged_lines(oarlock, name)) for name in ("default", "cold")))
    assert default.stdout, "the program printed nothing to compare"
    return default


def install(oarlock, files):
    """Makes libraries that look installed, and returns the environment that finds them."""
    (oarlock.cwd / "site-packages" / "libraries-1.0.dist-info").mkdir(parents=True)
    for name, text in files.items():
        oarlock.write(f"site-packages/{name}", text)
    return {"PYTHONPATH": str(oarlock.cwd / "site-packages")}
