"""Hosts that die, freeze or are cut off."""

import signal

import pytest

from support.processes import is_alive, running
from support.programs import SLEEP, SUMMING, assert_summing_resumed
from support.records import cause_of, tasks_of
from support.waiting import wait_until


def start_paused(hosts, *options):
    job = hosts.start("-n", "job", *options, hosts.front.write("train.py", SUMMING))
    job.wait_for("paused", 3)
    return job


def pid_of(hosts, task):
    return wait_until(lambda: tasks_of(hosts.front.describe("job"))[task]["pid"], "the task's pid")


def wait_until_noticed(pid, **options):
    """The survivors are stopped as soon as the loss is known."""
    wait_until(lambda: not is_alive(pid), "the loss to be noticed", **options)


def assert_node_2_was_lost(hosts):
    cause = cause_of(hosts.front.describe("job"), 0)
    assert (cause["kind"], cause["host"]) == ("lost_host", "node2")


def test_killed_host_is_replaced(hosts):
    job = start_paused(hosts)
    hosts.hosts[2].machine.kill()
    job.wait_for("waiting for node 2")
    hosts.others[1] = hosts.start_node(2)
    assert_summing_resumed(hosts.finish(job), 3)
    assert_node_2_was_lost(hosts)


def test_frozen_host_is_noticed_and_rejoins_when_it_thaws(hosts):
    job = start_paused(hosts)
    survivor = pid_of(hosts, "worker-1")
    hosts.hosts[2].machine.freeze()
    wait_until_noticed(survivor)
    hosts.hosts[2].machine.thaw()
    assert_summing_resumed(hosts.finish(job), 3)
    assert_node_2_was_lost(hosts)


def test_cut_off_host_stops_its_own_tasks_and_rejoins(hosts):
    job = start_paused(hosts)
    survivor, stranded = pid_of(hosts, "worker-1"), pid_of(hosts, "worker-2")
    hosts.hosts[2].machine.cut_off()
    wait_until_noticed(survivor)
    wait_until_noticed(stranded)
    hosts.hosts[2].machine.reconnect()
    assert_summing_resumed(hosts.finish(job), 3)
    assert_node_2_was_lost(hosts)


@pytest.mark.slow
def test_cut_is_noticed_within_ten_seconds_and_by_the_host_itself_first(hosts):
    job = start_paused(hosts)
    survivor, stranded = pid_of(hosts, "worker-1"), pid_of(hosts, "worker-2")
    hosts.hosts[2].machine.cut_off()
    wait_until_noticed(survivor, timeout=10)
    assert not is_alive(stranded)
    hosts.hosts[2].machine.reconnect()
    hosts.finish(job)


def test_host_that_stays_away_fails_the_job_and_resume_goes_on(hosts):
    hosts.start_others()
    for other in hosts.others:
        other.wait_for("trying again")
    script = hosts.front.write("train.py", SUMMING)
    job = hosts.start_node(0, "-n", "job", "--reserve-timeout", 6, script)
    job.wait_for("paused", 3)
    hosts.hosts[2].machine.kill()
    del hosts.others[1]
    assert "node 2 did not join" in hosts.finish(job, 1).stderr
    assert_summing_resumed(hosts.run("-n", "job", "--resume", script), 3)


@pytest.mark.parametrize("whole_machine", [False, True])
def test_losing_the_controller_ends_the_job_and_resume_goes_on(hosts, whole_machine):
    job = start_paused(hosts)
    hosts.front.machine.kill() if whole_machine else job.signal(signal.SIGKILL)
    for other in hosts.others:
        result = other.wait()
        assert (result.returncode, "controller is gone" in result.stderr) == (1, True)
    for host in hosts.hosts:
        host.wait_until_no_process_is_left()
        assert host.scratch_folders() == []
    assert hosts.front.describe("job")["state"] == "lost"
    assert_summing_resumed(hosts.run("-n", "job", "--resume", "train.py"), 3)


def test_killed_agent_is_started_again(hosts):
    job = start_paused(hosts)
    (agent,) = running("remote-agent", hosts.hosts[2].processes())
    agent.kill()
    assert_summing_resumed(hosts.finish(job), 3)


def test_killing_oarlock_on_a_host_leaves_no_task_there(hosts):
    job = hosts.start("-n", "job", hosts.front.write("train.py", SLEEP))
    job.wait_for("ready", 3)
    hosts.others.pop().signal(signal.SIGKILL)
    # The program has no checkpoint, so starting it again would not be safe.
    assert "node2" in hosts.finish(job, 1).stderr
    assert_node_2_was_lost(hosts)


def test_stale_attempt_cannot_commit(hosts):
    script = hosts.front.write(
        "train.py",
        """
        import os, pathlib, socket, time
        import oarlock

        host = socket.gethostname()
        if oarlock.world_rank() == 1:
            print("ready on", host)
            while not os.path.exists(os.path.expanduser("~/go")):
                time.sleep(0.005)
            with oarlock.checkpoint_dir(all_ranks=False) as path:
                pathlib.Path(path, host).touch()
            oarlock.wait_for_checkpoint()
        """,
    )
    hosts.nodes = 2
    job = hosts.start("-n", "job", "--max-restarts", 1, script)
    job.wait_for("ready on node1")
    old, new = hosts.hosts[1].machine, hosts.hosts[2].machine
    old.freeze()
    stale, hosts.others = hosts.others[0], [hosts.start_node(1, on=2)]
    job.wait_for("ready on node2")
    (old.disk / "home/go").touch()
    old.thaw()
    stale.wait_for("another host has joined as node 1")
    stale.signal(signal.SIGTERM)
    stale.wait()
    (new.disk / "home/go").touch()
    hosts.finish(job)
    assert [file.name for file in hosts.front.home.glob("**/checkpoints/**/node?")] == ["node2"]


def test_checkpoints_on_disk_are_looked_over_after_a_host_is_lost(hosts):
    script = hosts.front.write(
        "train.py",
        """
        import signal
        import oarlock

        if state := oarlock.load_checkpoint_shard():
            print("from step", state["step"])
        else:
            for step in 1, 2:
                oarlock.save_checkpoint_shard(step=step)
            oarlock.wait_for_checkpoint()
            print("paused")
            signal.pause()
        """,
    )
    job = hosts.start("-n", "job", script)
    job.wait_for("paused", 3)
    folder = hosts.front.home / "jobs/job/checkpoints"
    # The other hosts still have their parts in memory, but the new agent will not.
    max((folder / "checkpoint_000002").glob("*.safetensors")).write_bytes(b"")
    # What a host leaves that sends a part after it has been given up.
    (folder / ".pending-0-shards-0-3").mkdir()
    (agent,) = running("remote-agent", hosts.hosts[2].processes())
    agent.kill()
    result = hosts.finish(job)
    assert "checkpoint_000002 is damaged" in result.stderr
    assert [result.lines(f"worker-{rank}")[-1] for rank in range(3)] == ["from step 1"] * 3
    assert list(folder.glob(".pending-*")) == []
