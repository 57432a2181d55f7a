"""SIGKILL at random moments. A failure is replayed by its seed, though the timing will differ."""

import itertools
import os
import random
import signal
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from oarlock import read_checkpoint
from support.inside_the_loop import job_folder, write_script
from support.processes import running
from support.records import agent_pid_of, tasks_of
from support.waiting import wait_until

SIZE = 2**20
VICTIMS = ["task", "agent", "controller"]
MOMENTS = ["save", "write", "commit"]
FORMS = ["state", "shards", "folder", "per-rank"]

# Each rank's journal holds the last step that it began to save, and the last whose save returned.
SAVE_FOR_EVER = f"""
    import itertools

    if sys.argv[1] == "pieces":
        import torch
        import torch.distributed as dist
        from torch.distributed.tensor import DTensor, Shard, init_device_mesh
        from torch.testing._internal.distributed.fake_pg import FakeStore

        # A save needs no collective, so the ranks need not meet, and neither dies of the other.
        dist.init_process_group("fake", store=FakeStore(), rank=gang.rank, world_size=2)
        mesh = init_device_mesh("cpu", (2,))
        def as_half(weights):
            local = torch.frombuffer(bytearray(weights), dtype=torch.uint8)
            return DTensor.from_local(local, mesh, [Shard(0)])

    def load():
        if sys.argv[1] == "folder":
            folder = oarlock.load_checkpoint_dir()
            return int((folder / f"step-{{gang.rank}}").read_text()) if folder else 0
        call = oarlock.load_checkpoint_shard if sys.argv[1] == "shards" else oarlock.load_checkpoint
        return (call() or {{"step": 0}})["step"]

    def save(step, weights):
        if sys.argv[1] == "folder":
            with oarlock.checkpoint_dir() as folder:
                (folder / f"step-{{gang.rank}}").write_text(str(step))
                (folder / f"weights-{{gang.rank}}").write_bytes(weights)
        elif sys.argv[1] == "shards":
            oarlock.save_checkpoint_shard(step=step, weights=weights)
        elif sys.argv[1] == "pieces":
            steps = oarlock.per_rank(step)
            oarlock.save_checkpoint(step=step, steps=steps, weights=as_half(weights))
        elif sys.argv[1] == "per-rank":
            own = oarlock.per_rank((step, weights))
            oarlock.save_checkpoint(step=step, own=own)
        else:
            oarlock.save_checkpoint(step=step, weights=weights)

    journal = os.open(f"journal-{{gang.rank}}", os.O_WRONLY | os.O_CREAT)
    def note(begun, returned):
        os.pwrite(journal, f"{{begun:9}} {{returned:9}}".encode(), 0)

    start = load()
    note(start, start)
    print(f"from {{start}}.")
    for step in itertools.count(start + 1):
        weights = bytes([(step + gang.rank) % 256]) * {SIZE}
        note(step, step - 1)
        save(step, weights)
        note(step, step)
        if step % 4 == 0:
            oarlock.wait_for_checkpoint()
"""

# Makes one call in twenty to a file:// store fail, in whichever process makes it.
FAILING_STORE = """
    import os, random, sys

    if "oarlock._storage" in sys.orig_argv:
        from fsspec.implementations.local import LocalFileSystem

        def failing(call):
            def wrapper(self, path, *arguments, **keywords):
                if ".oarlock-probe" not in path and "/store/" in path and random.random() < 0.05:
                    with open(os.environ["FAULTS"], "a") as faults:
                        faults.write(".")
                    raise OSError("the store is away")
                return call(self, path, *arguments, **keywords)
            return wrapper

        for name in "_open", "cat_file", "rm_file", "makedirs":
            setattr(LocalFileSystem, name, failing(getattr(LocalFileSystem, name)))
"""


def step_held_by(checkpoint, form):
    """Fails if the checkpoint is torn, or mixes steps or ranks."""
    saved = read_checkpoint(checkpoint)
    if form == "folder":
        parts = [
            (int((saved / f"step-{rank}").read_text()), (saved / f"weights-{rank}").read_bytes())
            for rank in (0, 1)
        ]
    elif form == "pieces":
        halves = [half.numpy().tobytes() for half in saved["weights"].chunk(2)]
        parts = list(zip(saved["steps"], halves, strict=True))
    elif form == "per-rank":
        parts = saved["own"]
    else:
        parts = [(one["step"], one["weights"]) for one in (saved if form == "shards" else [saved])]
    (step,) = {step for step, _ in parts}
    for rank, (_, weights) in enumerate(parts):
        assert weights.count((step + rank) % 256) == len(weights) == SIZE
    return step


def has_stopped(process):
    for status in Path(f"/proc/{process.pid}/task").glob("*/status"):
        with suppress(FileNotFoundError, ProcessLookupError):
            if "T (stopped)" not in status.read_text():
                return False
    return True


@contextmanager
def frozen(processes):
    """Holds the job still, so that the moment which is seen is the moment of the kill."""
    try:
        for process in processes:
            process.suspend()
        wait_until(lambda: all(map(has_stopped, processes)), "the job to stop")
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


class Victimised:
    """One job that is killed and resumed again and again."""

    def __init__(self, oarlock, form, seed, in_memory=False, failing_store=False):
        self.oarlock = oarlock
        self.options = ["--persist-every", "0.01"] if in_memory else []
        self.env = {}
        self.form = form
        self.random = random.Random(seed)
        self.script = write_script(oarlock, SAVE_FOR_EVER)
        self.checkpoints = job_folder(oarlock) / "checkpoints"
        self.step = 0
        self.faults = oarlock.cwd / "faults"
        if failing_store:
            oarlock.write("site/sitecustomize.py", FAILING_STORE)
            self.checkpoints = oarlock.cwd / "store"
            self.options += ["--checkpoint-dir", self.checkpoints.as_uri()]
            self.env = {"PYTHONPATH": str(oarlock.cwd / "site"), "FAULTS": str(self.faults)}

    def journal(self, rank):
        return [int(word) for word in (self.oarlock.cwd / f"journal-{rank}").read_text().split()]

    def newest_step(self):
        paths = sorted(self.checkpoints.glob("checkpoint_*"))
        if self.env:
            paths = [path for path in paths if (path / "manifest.json").exists()]
        steps = [step_held_by(path, self.form) for path in paths]
        assert steps == sorted(set(steps))
        return max(steps, default=0)

    def is_at(self, moment, rank):
        if moment == "save":
            begun, returned = self.journal(rank)
            return begun > returned
        if self.env and moment == "commit":
            folders = sorted(self.checkpoints.glob("checkpoint_*"))
            return bool(folders) and not (folders[-1] / "manifest.json").exists()
        staged = [path.name for path in self.checkpoints.glob(".pending-[0-9]*/*")]
        return any(("manifest" in name) == (moment == "commit") for name in staged)

    def kill(self, victim, moment):
        options = "-n", "job", "-w", 2, "--resume", "--keep", 1, "--max-restarts", 0
        job = self.oarlock.start(*options, *self.options, self.script, self.form, env=self.env)
        job.wait_for(f"from {self.step}.", count=2)
        wait_until(
            lambda: all(task["pid"] for task in tasks_of(self.oarlock.describe("job")).values()),
            "the tasks' pids",
        )
        record = self.oarlock.describe("job")
        tasks = [task["pid"] for task in tasks_of(record).values()]
        rank = 0 if self.form == "state" else self.random.randrange(2)
        pids = {"task": tasks[rank], "agent": agent_pid_of(record), "controller": job.process.pid}

        def strike():
            time.sleep(self.random.uniform(0, 0.02))
            processes = [psutil.Process(pid) for pid in {*pids.values(), *tasks}]
            processes += running("oarlock._storage", self.oarlock.processes())
            with frozen(processes):
                if not self.is_at(moment, rank):
                    return False
                self.step = self.newest_step()
                os.kill(pids[victim], signal.SIGKILL)
                return True

        wait_until(strike, f"a moment inside a {moment}")
        code = job.wait().returncode
        assert code == {"task": 128 + 9, "agent": 1, "controller": -9}[victim]
        self.oarlock.wait_until_no_process_is_left()

        committed, self.step = self.step, self.newest_step()
        assert self.step >= committed
        if victim == "task":
            savers = [0] if self.form == "state" else [0, 1]
            assert self.step >= min(self.journal(rank)[1] for rank in savers)
            assert not list(self.checkpoints.glob(".pending-*"))


@pytest.mark.parametrize("form", FORMS[:3])
def test_each_process_is_killed_at_each_kind_of_moment(oarlock, form):
    job = Victimised(oarlock, form, seed=form)
    for victim, moment in itertools.product(VICTIMS, MOMENTS):
        job.kill(victim, moment)
    assert job.step > 0


@pytest.mark.parametrize(
    ("form", "in_memory", "failing_store"),
    [("pieces", False, False), ("shards", True, False), ("shards", False, True)],
    ids=["sharded", "in-memory", "failing-store"],
)
def test_each_process_is_killed_once(oarlock, form, in_memory, failing_store):
    job = Victimised(oarlock, form, 0, in_memory, failing_store)
    for victim, moment in zip(VICTIMS, MOMENTS, strict=True):
        job.kill(victim, moment)
    assert job.step > 0


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_a_thousand_kills(oarlock, seed):
    in_memory, failing_store = seed % 3 == 0, seed % 5 == 0
    form = FORMS[seed % len(FORMS)]
    # DTensors are committed as per-rank values are, but each kill costs an import of torch.
    if form == "per-rank" and seed < 8:
        form = "pieces"
    job = Victimised(oarlock, form, seed, in_memory, failing_store)
    for _ in range(25):
        job.kill(job.random.choice(VICTIMS), job.random.choice(MOMENTS))
    assert job.step > 0
    assert job.faults.exists() == failing_store
