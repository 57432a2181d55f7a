"""-M, which kills a task that holds more than it reserved."""

import re

import pytest

import oarlock as sgd
from support.in_task import sleep
from support.launcher import BINARY
from support.records import cause_of

# Long enough for several samples.
LINGER = "time.sleep(1)"


def test_task_past_its_limit_is_reported_with_its_use(oarlock):
    script = oarlock.write(
        "train.py",
        """
        import os, time
        if os.environ["RANK"] == "1":
            held = b"x" * (200 << 20)
        time.sleep(600)
        """,
    )
    result = oarlock.run("-n", "job", "-w", 2, "-M", "100M", script, code=137)
    cause = cause_of(oarlock.describe("job"))
    assert (cause["kind"], cause["task"]) == ("out_of_memory", "worker-1")
    held = re.search(r"out of memory .* held (\S+) MiB, and its limit \(-M\) is 100", result.stderr)
    assert 100 <= float(held[1]) < 250


def test_children_count_towards_the_limit(oarlock):
    script = oarlock.write(
        "train.py",
        """
        import os, time
        os.fork()
        os.fork()
        held = b"x" * (40 << 20)
        time.sleep(600)
        """,
    )
    assert "out of memory" in oarlock.run("-M", "100M", script, code=137).stderr


@pytest.mark.parametrize(
    ("option", "program"),
    [
        ("--memory", f"held = b'x' * (200 << 20); {LINGER}"),
        ("-M", f"held = b'x' * (60 << 20); os.fork(); os.fork(); {LINGER}"),
        ("-M", f"import torch; {LINGER}"),
        (
            "-M",
            "import numpy, oarlock; held = numpy.ones(50 << 20, 'u1'); "
            f"[oarlock.save_checkpoint(held=held) for _ in range(2)]; {LINGER}",
        ),
    ],
    ids=["only-reserved", "shared-by-forks", "preloaded-library", "checkpoint-buffers"],
)
def test_memory_that_is_not_limited(oarlock, option, program):
    oarlock.run(option, "100M", oarlock.write("train.py", f"import os, time\n{program}"))


def test_trainer_takes_a_limit(owner):
    trainer = owner.trainer(1, memory_limit="100M", max_retries=0)
    with pytest.raises(sgd.JobError, match="ran out of memory"):
        trainer.run(lambda: (bytearray(b"x") * (200 << 20), sleep()))


@pytest.mark.parametrize(
    ("counter", "kind"),
    [("/proc/vmstat", "signal"), ("/sys/fs/cgroup/memory.events", "out_of_memory")],
    ids=["elsewhere", "in-the-jobs-cgroup"],
)
def test_kernels_kill_counts_only_in_the_jobs_own_cgroup(oarlock, counter, kind):
    """The counters are stand-ins, which this job alone sees."""
    stand_ins = """
        mount -t tmpfs tmpfs /sys/fs/cgroup && mkdir /sys/fs/cgroup/memory &&
        echo oom_kill 0 | tee vmstat > /sys/fs/cgroup/memory.events &&
        ln -s ../memory.events /sys/fs/cgroup/memory/memory.oom_control &&
        mount --bind vmstat /proc/vmstat && exec "$@"
    """
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c", stand_ins, "sh"]
    task = ["--no-python", "sh", "-c", f"echo oom_kill 1 > {counter}; kill -KILL $$"]
    assert oarlock.spawn(*private, BINARY, "run", "-n", "job", *task).wait().returncode == 137
    assert cause_of(oarlock.describe("job"))["kind"] == kind
