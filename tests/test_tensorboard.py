"""A real TensorBoard beside a job, read over HTTP."""

import signal
import socket
import urllib.parse

import psutil

import oarlock as sgd
from support.launcher import BINARY
from support.owner import small
from support.processes import running
from support.programs import announce, write_gang_script
from support.tensorboard_client import address_in, is_serving, wait_for_scalars
from support.waiting import wait_until

REPORT_AND_WAIT = """
    import gang, oarlock
    for loss in 3, 2, 1:
        oarlock.report(loss=loss)
    gang.wait_for("finish")
"""


def test_option_serves_the_reports_on_loopback_until_the_job_ends(oarlock):
    job = oarlock.start("--tensorboard", write_gang_script(oarlock, REPORT_AND_WAIT))
    url = address_in(job)
    assert wait_for_scalars(url, "loss", 3) == [3, 2, 1]
    listeners = {
        connection.laddr.ip
        for connection in psutil.net_connections()
        if connection.status == "LISTEN"
        and connection.laddr.port == urllib.parse.urlsplit(url).port
    }
    assert listeners == {"127.0.0.1"}
    announce(oarlock, "finish")
    assert job.wait().returncode == 0
    assert not is_serving(url)
    assert not oarlock.processes()


def test_event_log_serves_reports_and_the_programs_own_events(owner, oarlock, capsys):
    def process(folder):
        from tensorboard.summary import Writer

        writer = Writer(folder)
        writer.add_scalar("own", 7, step=0)
        writer.close()
        sgd.report(loss=2)

    cluster = owner.driver({"worker": small()}, event_log="logs")
    url = cluster.tensorboard_url
    assert f"TensorBoard is at {url}" in capsys.readouterr().err
    cluster.start(process, "logs/own")
    assert wait_for_scalars(url, "own", 1) == [7]
    assert wait_for_scalars(url, "loss", 1) == [2]
    cluster.shutdown()
    assert not is_serving(url)
    assert not oarlock.processes()


def test_jobs_tensorboard_serves_a_job_that_has_ended(owner, oarlock):
    trainer = owner.trainer(1, name="done")
    trainer.run(lambda: sgd.report(loss=4))
    trainer.shutdown()
    server = oarlock.spawn(BINARY, "jobs", "tensorboard", "done")
    assert wait_for_scalars(address_in(server), "loss", 1) == [4]
    server.signal(signal.SIGTERM)
    server.wait()


def test_death_of_tensorboard_does_not_fail_the_job(oarlock):
    job = oarlock.start("--tensorboard", write_gang_script(oarlock, REPORT_AND_WAIT))
    # TensorBoard's own children have its command line too, until they exec.
    controller = psutil.Process(job.process.pid)
    (server,) = wait_until(
        lambda: running("tensorboard.main", controller.children()), "TensorBoard to start"
    )
    server.kill()
    job.wait_for("the job goes on without TensorBoard")
    announce(oarlock, "finish")
    assert job.wait().returncode == 0


def test_port_that_is_taken_does_not_fail_the_job(oarlock):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = oarlock.run("--tensorboard", "--tensorboard-port", port, "--no-python", "true")
    assert "the job goes on without TensorBoard" in result.stderr


def test_tensorboard_ends_with_a_killed_controller(oarlock):
    job = oarlock.start("--tensorboard", write_gang_script(oarlock, REPORT_AND_WAIT))
    wait_for_scalars(address_in(job), "loss", 3)
    job.signal(signal.SIGKILL)
    oarlock.wait_until_no_process_is_left()
