"""Gangs that go on with fewer hosts, and that leave a Ray node which is being drained."""

import re
import sys

import pytest

from support.network import Network
from support.programs import YIELDING, common_last_line
from support.ray_nodes import RAY, RayNodes
from support.records import tasks_of
from support.sites import RaySite

ROWS = 60

# A fresh start stops for good in mid-epoch, once its position is saved.
READING = """
    import socket, time
    import oarlock

    fresh = oarlock.load_checkpoint() is None
    for step, batch in enumerate(oarlock.get_dataset_shard("rows").iter_batches(batch_size=2)):
        print("rows", *batch["id"], "of", oarlock.world_size())
        if fresh and step == 3:
            oarlock.save_checkpoint(step=step)
            oarlock.wait_for_checkpoint()
            print("paused on", socket.gethostname())
            time.sleep(600)
"""


def write_reader(front):
    front.write("rows.csv", "id\n" + "".join(f"{row}\n" for row in range(ROWS)))
    return "--dataset", "rows=rows.csv", front.write("train.py", READING)


def assert_each_row_was_read_once(result, sizes):
    batches = re.findall(r"\] rows (.*) of (\d+)$", result.stdout, re.MULTILINE)
    assert sorted(int(row) for rows, _ in batches for row in rows.split()) == list(range(ROWS))
    assert {int(size) for _, size in batches} == sizes


def start_when_the_others_wait(hosts, *options):
    """With a short --reserve-timeout, a host that is slow to start would be left out."""
    hosts.start_others()
    for other in hosts.others:
        other.wait_for("trying again")
    return hosts.start_node(0, "-n", "job", "--reserve-timeout", 5, *options)


@pytest.mark.parametrize(
    ("nodes", "options", "sizes"), [("2:3", (), {3, 2}), (3, ("-w", 6, "--min-workers", 3), {6, 4})]
)
def test_gang_goes_on_without_a_lost_host(hosts, nodes, options, sizes):
    place = ("--nnodes", nodes)
    job = start_when_the_others_wait(hosts, *place, *options, *write_reader(hosts.front))
    job.wait_for("paused", max(sizes))
    hosts.hosts[1].machine.kill()
    del hosts.others[0]
    result = hosts.finish(job)
    assert f"going on without node 1, with {min(sizes)} workers" in result.stderr
    assert_each_row_was_read_once(result, sizes)


def test_gang_does_not_shrink_below_its_minimum(hosts):
    hosts.others = [hosts.start_node(1)]
    hosts.others[0].wait_for("trying again")
    options = ("--reserve-timeout", 5, "-w", 6, "--min-workers", 5, "--no-python", "true")
    assert "node 2 did not join" in hosts.finish(hosts.start_node(0, *options), 1).stderr


def test_gang_starts_small_and_grows_when_a_host_comes(hosts):
    program = """
        import time
        import oarlock
        state = oarlock.load_checkpoint()
        oarlock.should_stop()
        print("size", oarlock.world_size(), state)
        while state is None and not oarlock.should_stop():
            time.sleep(0.01)
        oarlock.save_checkpoint(saved=True)
    """
    options = ("--nnodes", "1:3", "--reserve-timeout", 0.1, "--max-restarts", 0)
    job = hosts.start_node(0, *options, hosts.front.write("train.py", program))
    job.wait_for("size 1 None")
    hosts.others = [hosts.start_node(2)]
    assert hosts.finish(job).lines("worker-1") == ["size 2 {'saved': True}"]


def test_gang_keeps_the_size_that_its_checkpoint_needs(hosts):
    program = """
        import os, time
        import oarlock
        state = oarlock.load_checkpoint()
        oarlock.should_stop()
        print("size", oarlock.world_size(), state)
        while state is None and not oarlock.should_stop():
            time.sleep(0.01)
        oarlock._core.keep_number_of_ranks()
        oarlock.save_checkpoint(saved=True)
    """
    options = ("--nnodes", "1:3", "--reserve-timeout", 0.1, "--max-restarts", 0)
    job = hosts.start_node(0, *options, hosts.front.write("train.py", program))
    job.wait_for("size 1 None")
    hosts.others = [hosts.start_node(2)]
    result = hosts.finish(job)
    assert "loads only on 1 rank, so the gang keeps that size" in result.stderr
    assert result.lines("worker-0") == ["size 1 None", "size 1 {'saved': True}"]


def test_gang_that_would_lose_work_by_growing_stays_small(hosts):
    program = """
        import os, time
        import oarlock
        oarlock.load_checkpoint()
        print("size", oarlock.world_size())
        while not os.path.exists("go"):
            time.sleep(0.01)
    """
    options = ("-n", "job", "--nnodes", "1:3", "--reserve-timeout", 0.1)
    job = hosts.start_node(0, *options, hosts.front.write("train.py", program))
    job.wait_for("size 1")
    hosts.others = [hosts.start_node(2)]
    job.wait_for("node 2 has joined")
    hosts.front.write("go", "")
    assert hosts.finish(job).stdout == "[worker-0] size 1\n"


@pytest.fixture
def own_cluster():
    """A drained node never comes back."""
    with Network(3) as network, RaySite(RayNodes(network.machines)) as site:
        yield site


def drain(ray, machine):
    find = f"""
        import ray
        ray.init("{ray.cluster.address}")
        print(*(n["NodeID"] for n in ray.nodes() if n["NodeManagerAddress"] == "{machine.address}"))
    """
    node = ray.front.spawn(sys.executable, ray.front.write("find.py", find)).wait()
    options = ("--address", ray.cluster.address, "--node-id", node.stdout.split()[-1])
    reason = ("--reason", "DRAIN_NODE_REASON_PREEMPTION", "--reason-message", "test")
    assert ray.front.spawn(*RAY, "drain-node", *options, *reason).wait().returncode == 0
    ray.cluster.machines = [each for each in ray.cluster.machines if each is not machine]


def hosts_of(ray, job):
    return {task["host"] for task in tasks_of(ray.front.describe(job)).values()}


def test_gang_leaves_a_draining_node_and_shrinks_when_there_is_no_other(own_cluster):
    ray = own_cluster
    script = ray.front.write("yielding.py", YIELDING)
    job = ray.start("-n", "moved", "-w", 6, "-c", 0.3, "--max-restarts", 0, script)
    job.wait_for("training", 6)
    assert "node2" in hosts_of(ray, "moved")
    drain(ray, ray.hosts[2].machine)
    result = ray.finish(job)
    step = common_last_line(result, 6, "stopped at step ")
    assert common_last_line(result, 6, "resumed from step ") == step
    assert result.stderr.endswith("job moved succeeded\n")
    assert hosts_of(ray, "moved") == {"node0", "node1"}

    ray.cluster.wait_until_idle()
    options = ("-w", 4, "-c", 0.5, "--min-workers", 2, "--reserve-timeout", 5)
    job = ray.start("-n", "shrunk", *options, *write_reader(ray.front))
    job.wait_for("paused", 4)
    drain(ray, ray.hosts[1].machine)
    result = ray.finish(job)
    assert "going on with 2 of 4 workers" in result.stderr
    assert_each_row_was_read_once(result, {4, 2})
