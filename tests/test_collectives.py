"""The shared-memory backend gives what Gloo gives, and leaves the rest to Gloo."""

import textwrap
from pathlib import Path

import pytest

from support.programs import write_gang_script
from support.records import cause_of

PROGRAMS = Path(__file__).with_name("collective_programs")

PRELUDE = """
import datetime, os, signal, sys, threading, time
import torch
import torch.distributed as dist
import gang

def memories():
    return open("/proc/self/maps").read().count("memfd:oarlock-collective")
"""


def script(oarlock, text):
    return write_gang_script(oarlock, PRELUDE + textwrap.dedent(text))


@pytest.mark.parametrize("ranks", [1, 2, 3, 4, 5])
def test_every_call_agrees_with_gloo(oarlock, ranks):
    result = oarlock.run("-w", ranks, PROGRAMS / "differential.py", timeout=300)
    assert result.stdout.count("agreed") == ranks


@pytest.mark.parametrize("ranks", [2, 3])
def test_training_repeats_exactly_and_two_ranks_match_gloo(oarlock, ranks):
    printed = oarlock.run("-w", ranks, PROGRAMS / "training.py", timeout=300).json_by_task()
    for way, digests in printed["worker-0"].items():
        assert len(set(digests if ranks == 2 else digests[:2])) == 1, way
        assert all(theirs[way] == digests for theirs in printed.values()), way


@pytest.mark.parametrize(
    ("options", "backend", "expected"),
    [
        ("", "gloo", "gloo 0"),
        ("--cold-start", "oarlock", "oarlock 2"),
        ("--collectives shm", "gloo", "gloo 2"),
        ("--collectives shm", None, "undefined 2"),
        ("--env TORCH_DISTRIBUTED_DEBUG=DETAIL", "oarlock", "gloo 0"),
    ],
)
def test_which_groups_get_shared_memory(oarlock, options, backend, expected):
    program = script(
        oarlock,
        f"""
        dist.init_process_group({backend!r})
        total = torch.ones(1)
        dist.all_reduce(total, group=dist.new_group())
        print(dist.get_backend(), memories(), total.item())
        dist.barrier()
        dist.destroy_process_group()
        """,
    )
    result = oarlock.run("-n", "job", "-w", 2, *options.split(), program)
    assert result.lines("worker-1") == [f"{expected} 2.0"]
    assert oarlock.describe("job")["start"] == ("cold" if "cold" in options else "warm")


def test_an_unknown_kind_of_collectives_is_refused(oarlock):
    result = oarlock.run("--collectives", "mpi", script(oarlock, ""), code=2)
    assert "shm, gloo" in result.stderr


def test_other_calls_go_to_gloo_and_mix_with_ours(oarlock):
    program = script(
        oarlock,
        """
        import torch.distributed._functional_collectives as functional
        dist.init_process_group("oarlock")
        rank, world = gang.rank, dist.group.WORLD

        # Rank 1 comes to the all-reduce only once it has what rank 0 sends after its own.
        total, note = torch.ones(1_000_000), torch.tensor([rank + 7])
        if rank == 0:
            work = dist.all_reduce(total, async_op=True)
            assert not work.is_completed()
            dist.send(note, 1)
            work.wait()
        else:
            dist.recv(note, 0)
            world.allreduce(total).wait()
        assert (total == 2).all() and note == 7

        sparse = torch.eye(2).to_sparse()
        dist.all_reduce(sparse)
        assert sparse.to_dense().tolist() == [[2, 0], [0, 2]]
        swapped = torch.empty(2)
        dist.all_to_all_single(swapped, torch.full([2], float(rank)))
        assert swapped.tolist() == [0, 1]
        names = [None, None]
        dist.all_gather_object(names, gang.task)
        assert names == ["worker-0", "worker-1"]
        assert functional.all_reduce(torch.ones(2), "sum", world).tolist() == [2, 2]
        assert functional.all_gather_single(torch.tensor([rank]), 0, world).tolist() == [0, 1]
        dist.monitored_barrier()

        work = dist.reduce(total, 0, async_op=True)
        dist.barrier(async_op=True).get_future().wait()
        assert work.is_completed() and (rank == 1 or (total == 4).all())

        part = dist.new_group()
        assert memories() == 2
        dist.destroy_process_group(part)
        del part
        assert memories() == 1

        # A rank that exits first finishes what it has started.
        total = torch.ones(1_000_000)
        if rank == 0:
            dist.all_reduce(total, async_op=True)
            gang.announce("leaving")
        else:
            gang.wait_for("leaving")
            dist.all_reduce(total)
            assert (total == 2).all()
        """,
    )
    oarlock.run("-w", 2, program)


def test_a_group_across_hosts_uses_gloo_and_one_within_a_host_does_not(oarlock):
    program = script(
        oarlock,
        """
        dist.init_process_group("oarlock")
        total = torch.ones(1)
        dist.all_reduce(total)
        before = memories()
        dist.all_reduce(total, group=dist.new_subgroups(2)[0])
        print(total.item(), before, memories())
        dist.monitored_barrier()
        dist.destroy_process_group()
        """,
    )
    # Below the ports that the kernel gives out, one of which another test could be given.
    endpoint = "127.0.0.1:27300"
    options = ["--nnodes", 2, "--nproc-per-node", 2, "--rdzv-endpoint", endpoint]
    secret = {"OARLOCK_SECRET": "a secret that only this test knows"}
    hosts = [oarlock.start(*options, "--node-rank", node, program, env=secret) for node in (0, 1)]
    first, second = (host.wait() for host in hosts)
    assert (first.returncode, second.returncode) == (0, 0)
    assert first.lines("worker-0") == first.lines("worker-3") == ["8.0 0 1"]


def test_mismatched_calls_raise_and_ctrl_c_reaches_a_sleeping_rank(oarlock):
    program = script(
        oarlock,
        """
        dist.init_process_group("oarlock")
        rank = gang.rank
        for call in [
            lambda: dist.all_reduce(torch.ones(1 + rank)),
            lambda: dist.all_reduce(torch.ones(1, dtype=[torch.int32, torch.float32][rank])),
            lambda: dist.all_reduce(torch.ones(1), [dist.ReduceOp.MIN, dist.ReduceOp.MAX][rank]),
            lambda: dist.broadcast(torch.ones(1), rank),
            lambda: dist.barrier() if rank else dist.all_reduce(torch.ones(1)),
        ]:
            try:
                call()
            except RuntimeError as error:
                print(error)

        def interrupt_once_asleep():
            main = threading.main_thread()
            while sys._current_frames()[main.ident].f_code.co_name != "_advance" or (
                open(f"/proc/self/task/{main.native_id}/stat").read().split()[2] != "S"
            ):
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGINT)

        total = torch.ones(1)
        if rank == 0:
            try:
                threading.Thread(target=interrupt_once_asleep).start()
                dist.all_reduce(total)
            except KeyboardInterrupt:
                gang.announce("interrupted")
        else:
            gang.wait_for("interrupted")
            dist.all_reduce(total)
        dist.barrier()
        print(total.item())
        """,
    )
    result = oarlock.run("-w", 2, program)
    for task in ("worker-0", "worker-1"):
        *errors, total = result.lines(task)
        assert ["mismatched calls" in error for error in errors] == [True] * 5
        assert "rank 1 called all_reduce (sum) of 8 bytes of float32" in errors[0]
        assert total == "2.0"


@pytest.mark.parametrize(
    ("failure", "call", "words"),
    [
        ("raise ValueError('boom')", "dist.barrier()", "ValueError: boom"),
        ("os.kill(os.getpid(), 9)", "dist.all_reduce(torch.ones(4))", "SIGKILL"),
        ("sys.exit(0)", "model(torch.ones(1)).backward()", "left early"),
    ],
    ids=["raises", "killed", "leaves-ddp"],
)
def test_rank_that_breaks_a_collective_is_blamed(oarlock, failure, call, words):
    program = script(
        oarlock,
        f"""
        dist.init_process_group("oarlock")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
        if gang.rank == 1:
            # It holds the rank's connections, as a data loader's worker would.
            if os.fork() == 0:
                gang.sleep()
            {failure}
        {call}
        """,
    )
    result = oarlock.run("-n", "job", "-w", 2, program, code=None)
    assert cause_of(oarlock.describe("job"))["task"] == "worker-1"
    assert words in result.stderr.partition("Effects:")[0]


def test_a_frozen_rank_is_named_after_the_groups_timeout(oarlock):
    program = script(
        oarlock,
        """
        dist.init_process_group("oarlock")
        dist.barrier()
        dist.group.WORLD.set_timeout(datetime.timedelta(seconds=0.2))
        if gang.rank == 1:
            os.kill(os.getpid(), signal.SIGSTOP)
        dist.all_reduce(torch.ones(4))
        """,
    )
    result = oarlock.run("-w", 2, "--grace", 1, program, code=124)
    assert "timed out after 200 ms waiting for rank 1" in result.stderr
    assert "worker-1 is stopped" in result.stderr
