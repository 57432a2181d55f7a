"""Real PyTorch programs, and the failures that Gloo spreads from rank to rank."""

import re

import pytest

from support.launcher import EXAMPLES
from support.records import cause_of


def test_digits_example_trains_together(oarlock):
    result = oarlock.run("-n", "digits", "--nproc-per-node", 2, EXAMPLES / "digits.py")
    assert "rank 1 trains on 719 of 1437 images" in result.lines("worker-1")
    assert float(re.search(r"held-out accuracy: (.*)%", result.stdout)[1]) > 95
    job = oarlock.describe("digits")
    assert job["start"] == "warm", job["start_reason"]


@pytest.mark.parametrize(
    ("failure", "collective", "words"),
    [
        ("raise ValueError('boom')", "all_reduce(torch.ones(4))", "ValueError: boom"),
        ("raise ValueError('boom')", "barrier()", "ValueError: boom"),
        ("os.kill(os.getpid(), 9)", "all_reduce(torch.ones(4))", "SIGKILL"),
        ("sys.exit(0)", "barrier()", "left early"),
    ],
    ids=["raises-in-reduce", "raises-in-barrier", "killed", "leaves"],
)
def test_rank_that_breaks_a_collective_is_blamed(oarlock, failure, collective, words):
    script = oarlock.write(
        "train.py",
        f"""
        import os, sys
        import torch
        import torch.distributed as dist
        dist.init_process_group("gloo")
        dist.barrier()
        if dist.get_rank() == 1:
            {failure}
        dist.{collective}
        """,
    )
    result = oarlock.run("-n", "job", "--nproc-per-node", 2, script, code=None)
    assert result.returncode != 0
    assert cause_of(oarlock.describe("job"))["task"] == "worker-1"
    cause = result.stderr.partition("Effects:")[0]
    assert words in cause
    assert "by peer" not in cause


def test_each_of_twenty_restarts_forms_a_fresh_group(oarlock):
    script = oarlock.write(
        "train.py",
        """
        import os
        import torch
        import torch.distributed as dist
        attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
        dist.init_process_group("gloo")
        total = torch.tensor(attempt)
        dist.all_reduce(total)
        if dist.get_rank() == attempt % 2:
            print("sum", total.item())
            if attempt < 20:
                os.kill(os.getpid(), 9)
        dist.barrier()
        dist.destroy_process_group()
        """,
    )
    result = oarlock.run("--nproc-per-node", 2, "--max-restarts", 20, script)
    assert re.findall(r"sum (\d+)", result.stdout) == [str(2 * number) for number in range(21)]


def test_ranks_use_the_thread_count_they_are_given(oarlock):
    script = oarlock.write("train.py", "import torch\nprint(torch.get_num_threads())")
    assert oarlock.run("--cpus", 0.5, script).lines("worker-0") == ["1"]


def test_model_that_outlives_its_group_does_not_deadlock(oarlock):
    script = oarlock.write(
        "train.py",
        """
        import os
        import torch
        import torch.distributed as dist
        from torch.nn.parallel import DistributedDataParallel

        def train(store):
            dist.init_process_group("gloo", store=store, rank=int(os.environ["RANK"]), world_size=2)
            model = DistributedDataParallel(torch.nn.Linear(8, 8))
            model(torch.ones(2, 8)).sum().backward()
            dist.all_reduce(torch.ones(3))
            dist.destroy_process_group()

        store = dist.FileStore("store", 2)
        for number in range(40):
            train(dist.PrefixStore(str(number), store))
        print("done")
        """,
    )
    result = oarlock.run("-w", 2, script)
    assert result.lines("worker-0") == result.lines("worker-1") == ["done"]
