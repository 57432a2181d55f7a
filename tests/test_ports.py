"""The ports that a job's frameworks are given."""

import json
import socket

import psutil
import pytest

from support.processes import facts_of
from support.programs import SLEEP, announce, environments, write_gang_script


def port_of(address):
    return int(address.rpartition(":")[2])


def ports_of(environment):
    cluster = json.loads(environment["TF_CONFIG"])["cluster"]
    addresses = [address for role in cluster.values() for address in role]
    return {int(environment["MASTER_PORT"]), *map(port_of, addresses)}


def test_jobs_that_run_at_once_share_no_port(oarlock):
    script = write_gang_script(
        oarlock,
        """
        import gang, json, os
        print(json.dumps(dict(os.environ)))
        gang.wait_for("all-started")
        """,
    )
    jobs = [oarlock.start("-w", 2, script) for _ in range(4)]
    for job in jobs:
        job.wait_for("}\n", count=2)
    announce(oarlock, "all-started")

    leads = [job.wait().json_by_task()["worker-0"] for job in jobs]
    ports = [port for lead in leads for port in ports_of(lead)]
    assert len(set(ports)) == len(ports)
    assert len({lead["TORCHELASTIC_RUN_ID"] for lead in leads}) == 4


def test_each_attempt_has_fresh_ports(oarlock):
    script = write_gang_script(
        oarlock,
        """
        import gang, json, os, sys
        print(json.dumps(dict(os.environ)))
        sys.exit(gang.attempt == 0)
        """,
    )
    first, second = map(json.loads, oarlock.run("--max-restarts", 1, script).lines("worker-0"))
    # The kernel may happen to give out one of them again.
    assert ports_of(first) != ports_of(second)


def test_ports_are_held_without_listening(oarlock):
    job = oarlock.start("-n", "held", oarlock.write("train.py", SLEEP))
    job.wait_for("ready")
    (address,) = oarlock.describe("held")["cluster"]["worker"]

    with socket.socket() as stranger, pytest.raises(OSError, match="in use"):
        stranger.bind(("127.0.0.1", port_of(address)))
    connections = facts_of(oarlock.processes(), psutil.Process.net_connections).values()
    assert psutil.CONN_LISTEN not in [each.status for own in connections for each in own]

    job.process.terminate()
    job.wait()


@pytest.mark.parametrize("option", ["SO_REUSEADDR", "SO_REUSEPORT"])
def test_task_can_listen_on_its_ports(oarlock, option):
    script = oarlock.write(
        "train.py",
        f"""
        import json, os, socket
        (address,) = json.loads(os.environ["TF_CONFIG"])["cluster"]["worker"]
        for port in os.environ["MASTER_PORT"], address.rpartition(":")[2]:
            with socket.socket() as server:
                server.setsockopt(socket.SOL_SOCKET, socket.{option}, 1)
                server.bind(("", int(port)))
                server.listen()
        """,
    )
    oarlock.run(script)


def test_start_port_fixes_the_ports(oarlock):
    first, second = (environments(oarlock, "-w", 2, "--start-port", 27182) for _ in range(2))
    ports = ports_of(first["worker-0"])
    assert ports == ports_of(second["worker-0"])
    assert min(ports) == 27182
    assert max(ports) < 27182 + len(ports)


def test_port_that_is_in_use_is_named(oarlock):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        result = oarlock.run("--master-port", port, "--no-python", "true", code=None)
    assert result.returncode != 0
    assert str(port) in result.stderr
