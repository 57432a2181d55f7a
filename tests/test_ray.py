"""Reserving and releasing on a Ray cluster of three nodes, with one CPU each."""

import json
import signal

import pytest

from support.network import Host, Network
from support.processes import is_alive, running
from support.programs import PRINT_ENVIRONMENT, SLEEP, SUMMING, assert_summing_resumed
from support.ray_nodes import RAY, RayNodes
from support.records import cause_of, tasks_of
from support.sites import RaySite
from support.waiting import wait_until


def start_sleepers(ray, *options):
    job = ray.start("-w", 3, *options, ray.front.write("sleep.py", SLEEP))
    job.wait_for("ready", 3)
    return job


def pids_on(ray, machine):
    tasks = tasks_of(ray.front.describe("job")).values()
    return [task["pid"] for task in tasks if task["host"] == machine.name and task["pid"]]


def interrupt(ray, job):
    job.signal(signal.SIGINT)
    ray.finish(job, 130)


def test_ranks_follow_the_placement_and_rays_settings_do_not_leak(ray):
    script = ray.front.write(
        "train.py",
        """
        import json, os, signal, socket
        blocked = list(signal.pthread_sigmask(signal.SIG_BLOCK, []))
        print(json.dumps({**os.environ, "host": socket.gethostname(), "blocked": blocked}))
        """,
    )
    result = ray.run("-w", 6, "-c", 0.5, script, env={"PRIVATE": "kept"})
    tasks = [result.json_by_task()[f"worker-{rank}"] for rank in range(6)]
    assert [task["GROUP_RANK"] + task["LOCAL_RANK"] for task in tasks] == [
        "00",
        "01",
        "10",
        "11",
        "20",
        "21",
    ]
    assert tasks[0]["host"] == "node0"
    for task in tasks:
        assert task["GLOO_SOCKET_IFNAME"] == task["host"].replace("node", "wire")
        assert (task["MASTER_ADDR"], task["OMP_NUM_THREADS"]) == ("10.77.0.1", "1")
        assert (task["blocked"], task.get("PRIVATE")) == ([], None)
        assert "PYTHONBREAKPOINT" not in task


def test_gpus_memory_and_custom_resources_choose_the_node(ray):
    options = ["-w", 2, "-c", 0.5, "-g", 1, "--memory", "100M", "--resource", "licence=0.5"]
    script = ray.front.write("train.py", PRINT_ENVIRONMENT)
    tasks = ray.run("-n", "job", *options, "--gpu-visibility", "task", script).json_by_task()
    assert sorted(task["CUDA_VISIBLE_DEVICES"] for task in tasks.values()) == ["0", "1"]
    assert {task["host"] for task in tasks_of(ray.front.describe("job")).values()} == {"node2"}


def test_gangs_that_each_need_the_whole_cluster_take_turns(ray):
    first = start_sleepers(ray)
    second = ray.start("-w", 3, "--no-python", "echo", "my turn")
    second.wait_for("the job asks for 3 CPU, and the cluster has 3 CPU on 3 nodes, with 0 CPU free")
    assert (ray.cluster.state()["groups"], second.stdout) == (["CREATED", "PENDING"], "")
    interrupt(ray, first)
    assert ray.finish(second).stdout.count("my turn") == 3


def test_gang_that_never_fits_holds_nothing_while_it_waits(ray):
    job = ray.start("-w", 4, "--no-python", "true")
    job.wait_for("the job asks for 4 CPU, and the cluster has 3 CPU")
    assert ray.cluster.state() == {"groups": ["PENDING"], "cpus": 3, "free_cpus": 3}
    interrupt(ray, job)


def test_task_larger_than_any_node_is_withdrawn_at_the_timeout(ray):
    result = ray.run("-c", 2, "--reserve-timeout", 1, "--no-python", "true", code=1)
    assert "needs 2 CPU on one node, and no node has that (the most is 1 CPU)" in result.stderr
    assert ray.cluster.state()["groups"] == []


def test_killing_the_controller_releases_everything(ray):
    job = start_sleepers(ray)
    assert ray.cluster.state()["groups"] == ["CREATED"]
    job.signal(signal.SIGKILL)
    ray.cluster.wait_until_idle()
    for host in ray.hosts:
        host.wait_until_no_process_is_left()
        wait_until(lambda host=host: not host.scratch_folders(), "the scratch folder to go")


def test_killed_actor_is_replaced(ray):
    job = ray.start("-w", 3, ray.front.write("train.py", SUMMING))
    job.wait_for("paused", 3)
    (actor,) = running("ray::Node", ray.hosts[1].processes())
    actor.kill()
    assert_summing_resumed(ray.finish(job), 3)


def test_trainer_follows_an_initialised_ray(ray):
    script = ray.start_script(
        """
        import json, socket
        import oarlock, ray
        from site_options import where

        ray.init(where["address"])
        each = {"CPU": 0.5, "licence": 0.5}
        with oarlock.Trainer("tensorflow", 2, resources_per_worker=each) as trainer:
            print(json.dumps(trainer.run(lambda: socket.gethostname())))
        """
    )
    assert json.loads(ray.finish(script).stdout) == ["node2", "node2"]


def test_wrong_token_is_an_error(ray):
    result = ray.run("--no-python", "true", env={"RAY_AUTH_TOKEN": "0" * 64}, code=1)
    assert "token" in result.stderr.lower()


def test_token_is_in_no_record(ray):
    ray.run("-w", 2, "--no-python", "true")
    for file in filter(lambda path: path.is_file(), ray.front.home.rglob("*")):
        assert ray.cluster.env["RAY_AUTH_TOKEN"].encode() not in file.read_bytes(), file


def test_address_with_no_cluster_is_an_error(ray):
    result = ray.run("--address", "10.77.0.2:6379", "--no-python", "true", code=1)
    assert "no cluster answers at 10.77.0.2:6379" in result.stderr


@pytest.mark.parametrize(
    "fault",
    ["kill", *(pytest.param(name, marks=pytest.mark.slow) for name in ("freeze", "cut_off"))],
)
def test_gang_is_placed_again_without_a_lost_node(ray, fault):
    job = ray.start("-n", "job", "-w", 3, "-c", 0.5, ray.front.write("train.py", SUMMING))
    job.wait_for("paused", 3)
    machine = ray.hosts[1].machine
    stranded = wait_until(lambda: pids_on(ray, machine), "the tasks' pids")
    getattr(machine, fault)()
    try:
        assert_summing_resumed(ray.finish(job), 3)
        if fault == "cut_off":
            assert not any(map(is_alive, stranded))
    finally:
        machine.kill()
        if fault == "cut_off":
            machine.reconnect()
        wait_until(lambda: ray.cluster.state()["cpus"] == 2, "Ray to give the node up")
        ray.cluster.join(machine)
    record = ray.front.describe("job")
    assert (cause_of(record, 0)["kind"], cause_of(record, 0)["host"]) == ("lost_host", "node1")
    assert "node1" not in {task["host"] for task in tasks_of(record).values()}


@pytest.mark.slow
def test_ray_job_submit_from_a_machine_outside_the_cluster():
    with Network(3) as network:
        cluster = RayNodes(network.machines[:2], dashboard=True)
        laptop = Host(network.machines[2], env=cluster.env)
        laptop.write("sibling.py", "word = 'sibling'")
        laptop.write(
            "train.py", "import sibling, socket; print(sibling.word, socket.gethostname())"
        )
        with RaySite(cluster):
            result = laptop.spawn(
                *(
                    *RAY,
                    "job",
                    "submit",
                    "--address",
                    "http://10.77.0.1:8265",
                    "--working-dir",
                    ".",
                ),
                *("--", "oarlock", "run", "--engine", "ray", "-w", 2, "train.py"),
            ).wait()
            laptop.close()
    assert result.returncode == 0
    assert result.lines("worker-0") + result.lines("worker-1") == ["sibling node0", "sibling node1"]
