"""Hosts that are started by hand: how they find each other, and what each is given."""

import json
import signal

import pytest

from support.programs import PRINT_ENVIRONMENT, SLEEP
from support.records import tasks_of
from support.sites import PORT

WHERE = """
    import json, socket, sys
    print(json.dumps({"host": socket.gethostname(), "arguments": sys.argv[1:]}))
"""


def hosts_by_task(result):
    return {task: printed["host"] for task, printed in result.json_by_task().items()}


@pytest.mark.parametrize("order", [(0, 2, 1), (2, 0, 1), (1, 2, 0)])
def test_any_start_order_gives_the_same_ranks(hosts, order):
    script = hosts.front.write("train.py", WHERE)
    nodes = {}
    for rank in order:
        nodes[rank] = hosts.start_node(rank, "--nproc-per-node", 2, *([script] * (rank == 0)))
        nodes[rank].wait_for("oarlock: ")
    assert [nodes[rank].wait().returncode for rank in range(3)] == [0, 0, 0]
    assert hosts_by_task(nodes[0].wait()) == {f"worker-{n}": f"node{n // 2}" for n in range(6)}
    assert nodes[1].stdout == ""
    assert "where its output appears" in nodes[1].stderr


@pytest.mark.parametrize(
    "options",
    [
        ["--rdzv-endpoint", f"node1:{PORT}"],
        ["--rdzv-endpoint", "node1", "--rdzv-backend", "c10d", "--node-rank", 0],
        ["--master-addr", "10.77.0.2", "--master-port", PORT],
    ],
    ids=["name", "c10d", "master-addr"],
)
def test_same_command_everywhere_makes_the_endpoints_host_node_0(hosts, options):
    nodes = [
        host.start("--nnodes", 3, *options, host.write("train.py", PRINT_ENVIRONMENT))
        for host in hosts.hosts
    ]
    assert [node.wait().returncode for node in nodes] == [0, 0, 0]
    tasks = nodes[1].wait().json_by_task().values()
    assert [task["MASTER_ADDR"] for task in tasks] == ["10.77.0.2"] * 3


def test_each_host_uses_the_interface_that_reaches_the_controller(hosts):
    for host in hosts.hosts:
        host.machine.ip(
            "link add decoy type bridge", "address add 10.66.0.1/24 dev decoy", "link set decoy up"
        )
    script = hosts.front.write("train.py", PRINT_ENVIRONMENT)
    tasks = hosts.run("--nproc-per-node", 2, script).json_by_task()
    for rank in range(6):
        task, machine = tasks[f"worker-{rank}"], hosts.hosts[rank // 2].machine
        assert task["GLOO_SOCKET_IFNAME"] == machine.interface
        assert json.loads(task["TF_CONFIG"])["cluster"]["worker"][rank].startswith(machine.address)
        assert (task["MASTER_ADDR"], task["WORLD_SIZE"]) == (hosts.front.machine.address, "6")
        assert (task["GROUP_RANK"], task["LOCAL_RANK"]) == (str(rank // 2), str(rank % 2))


def test_a_hosts_own_choices_win_and_inherited_values_stay_at_home(hosts):
    hosts.nodes = 2
    hosts.hosts[1].machine.ip("address add 10.77.0.102/24 dev wire1")
    script = hosts.front.write(
        "train.py",
        """
        import json, os, sys
        print(json.dumps({**os.environ, "arguments": sys.argv[1:]}))
        """,
    )
    job = hosts.start_node(
        *(0, "--env", "SIDE=zero", "--env", "TOKEN", script, "first"),
        env={"TOKEN": "passed on", "PRIVATE": "kept"},
    )
    other = hosts.start_node(
        *(1, "--nproc-per-node", 2, "--env", "SIDE=one", "--local-addr", "10.77.0.102"),
        *("train.py", "second"),
        env={"GLOO_SOCKET_IFNAME": "chosen", "OMP_NUM_THREADS": "7"},
    )
    hosts.others = [other]
    tasks = hosts.finish(job).json_by_task()
    zero, one = tasks["worker-0"], tasks["worker-2"]
    assert (zero["arguments"], zero["SIDE"], zero["WORLD_SIZE"]) == (["first"], "zero", "3")
    assert (one["arguments"], one["SIDE"], one["TOKEN"]) == (["second"], "one", "passed on")
    assert (one["GLOO_SOCKET_IFNAME"], one["OMP_NUM_THREADS"]) == ("chosen", "7")
    assert "10.77.0.102:" in zero["TF_CONFIG"]
    assert "PRIVATE" not in one


def test_roles_are_dealt_out_in_turn(hosts):
    script = hosts.front.write("train.py", WHERE)
    hosts.run("-n", "job", "--role", "chief=1", "-p", 1, "-w", 3, script)
    placed = {name: task["host"] for name, task in tasks_of(hosts.front.describe("job")).items()}
    assert (placed["chief-0"], placed["ps-0"]) == ("node0", "node1")
    assert sorted(placed.values()) == ["node0", "node0", "node1", "node1", "node2"]


def test_host_with_no_task_still_leaves_with_the_jobs_code(hosts):
    hosts.run("-w", 1, "--no-python", "sh", "-c", "exit 7", code=7)


def test_missing_host_is_named_and_the_others_are_let_go(hosts):
    hosts.others = [hosts.start_node(1)]
    hosts.others[0].wait_for("trying again")
    job = hosts.start_node(0, "--reserve-timeout", 4, "--no-python", "true")
    assert f"node 2 did not join at {hosts.endpoint} within 4" in hosts.finish(job, 1).stderr


def test_host_gives_up_on_a_job_that_never_starts(hosts):
    result = hosts.start_node(1, "--reserve-timeout", 1).wait()
    assert result.returncode == 1
    assert "could not join the job within 1" in result.stderr
    assert hosts.hosts[1].scratch_folders() == []


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--nnodes", 4], "the job has --nnodes 3, not 4"),
        (["--rdzv-id", "other"], "has another program or --rdzv-id"),
        (["other.py"], "has another program or --rdzv-id"),
    ],
)
def test_host_of_another_job_is_turned_away(hosts, options, complaint):
    job = hosts.start_node(0, hosts.front.write("train.py", WHERE))
    stranger = hosts.start_node(1, *options).wait()
    assert (stranger.returncode, complaint in stranger.stderr) == (2, True)
    hosts.start_others()
    hosts.finish(job)


def test_two_hosts_cannot_be_the_same_node(hosts):
    job = hosts.start_node(0, hosts.front.write("train.py", WHERE))
    hosts.others = [hosts.start_node(1)]
    hosts.others[0].wait_for("joined job")
    twin = hosts.start_node(1, on=2)
    twin.wait_for("another host has joined as node 1")
    twin.signal(signal.SIGINT)
    assert twin.wait().returncode == 130
    hosts.others.append(hosts.start_node(2))
    assert hosts_by_task(hosts.finish(job))["worker-1"] == "node1"


def test_jobs_that_start_together_never_merge(hosts):
    jobs = {}
    for word, port in {"left": PORT, "right": PORT + 1}.items():
        hosts.endpoint = f"node0:{port}"
        jobs[word] = hosts.start(hosts.front.write("train.py", WHERE), word), hosts.others
    for word, (job, hosts.others) in jobs.items():
        printed = hosts.finish(job).json_by_task().values()
        assert [task["arguments"] for task in printed] == [[word]] * 3


def test_port_in_use_is_an_error(hosts):
    first = hosts.start_node(0, "--no-python", "true")
    first.wait_for("oarlock: job")
    second = hosts.start_node(0, "--no-python", "true").wait()
    assert (second.returncode, f"port {PORT} is in use" in second.stderr) == (2, True)
    hosts.start_others()
    hosts.finish(first)


def test_term_on_any_host_stops_the_whole_job(hosts):
    job = hosts.start(hosts.front.write("train.py", SLEEP))
    job.wait_for("ready", 3)
    hosts.others[1].signal(signal.SIGTERM)
    assert "Oarlock on node2 got SIGTERM" in hosts.finish(job, 143).stderr


def test_same_crash_line_on_two_hosts_can_be_told_apart(hosts):
    hosts.run("-n", "job", "--no-python", "sh", "-c", "echo crash >&2")
    tasks = tasks_of(hosts.front.describe("job"))
    for rank in range(3):
        assert f"[worker-{rank}] crash" in hosts.front.logs("job")
        task = tasks[f"worker-{rank}"]
        assert (task["rank"], task["host"]) == (rank, f"node{rank}")


def test_flood_of_output_and_a_large_save_lose_nothing(hosts):
    script = hosts.front.write(
        "train.py",
        """
        import oarlock
        oarlock.save_checkpoint_shard(bulk=bytes(range(256)) * 300_000)
        print("".join(f"{number:0100}\\n" for number in range(50_000)), end="")
        oarlock.wait_for_checkpoint()
        assert oarlock.load_checkpoint_shard((oarlock.world_rank() + 1) % 3)["bulk"][-1] == 255
        """,
    )
    result = hosts.run("-n", "job", script)
    assert [int(line) for line in result.lines("worker-2")] == list(range(50_000))
    assert len(hosts.front.describe("job")["attempts"]) == 1
    hosts.front.cli("jobs", "checkpoints", "job", "--verify")


def run_with_a_huge_tf_config(hosts, *program):
    """Long addresses make it large with few tasks. Nothing connects to them."""
    hosts.nodes = 2
    hosts.others = [hosts.start_node(1, "--nproc-per-node", 1)]
    job = hosts.start_node(0, "--nproc-per-node", 70, "--local-addr", "x" * 2000, *program)
    return hosts.finish(job).lines("worker-70")


def test_tf_config_too_large_for_a_variable_is_in_a_file(hosts):
    program = 'echo "${TF_CONFIG-unset}"; wc --bytes < "$TF_CONFIG_FILE"'
    variable, size = run_with_a_huge_tf_config(hosts, "--no-python", "sh", "-c", program)
    assert variable == "unset"
    assert int(size) > 128 * 1024


@pytest.mark.slow
def test_tensorflow_still_finds_a_tf_config_that_large(hosts):
    script = hosts.front.write(
        "train.py",
        """
        import os
        if os.environ["RANK"] == "70":
            import tensorflow as tf
            resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
            print(resolver.task_id, resolver.cluster_spec().num_tasks("worker"))
        """,
    )
    assert run_with_a_huge_tf_config(hosts, script) == ["70 71"]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--nnodes", 2], "add --rdzv-endpoint HOST:PORT"),
        (["--nnodes", 2, "--node-rank", 2, "--master-addr", "localhost"], "not below --nnodes 2"),
        (["--nnodes", 2, "--standalone"], "--standalone means one machine"),
        (["--nnodes", 2, "--engine", "ray"], "Ray chooses the nodes"),
        (["--address", "127.0.0.1:6379"], "add --engine ray"),
        (["--resource", "licence=1"], "add --engine ray"),
        (["--engine", "ray", "--address", "ray://127.0.0.1:10001"], "ray job submit"),
    ],
)
def test_options_that_do_not_go_together(oarlock, options, complaint):
    assert complaint in oarlock.run(*options, "--no-python", "true", code=2).stderr
    assert oarlock.jobs() == []
