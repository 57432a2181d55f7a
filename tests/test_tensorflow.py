"""The TensorFlow examples, with real servers."""

import re
import signal
import sys

from support.launcher import EXAMPLES
from support.records import cause_of, tasks_of
from support.waiting import wait_until


def accuracies(lines):
    return [float(text) for text in re.findall(r"held-out accuracy: (.*)%", "\n".join(lines))]


def test_multi_worker_replicas_end_with_the_same_weights(oarlock):
    result = oarlock.run("-w", 2, EXAMPLES / "tf/multi_worker.py")
    first, second = result.lines("worker-0"), result.lines("worker-1")
    assert "replicas: 2" in first
    assert first == second
    assert accuracies(first)[0] > 85


def test_parameter_server_job_ends_by_itself(oarlock):
    roles = ["--role", "chief=1", "-p", 1, "-w", 2]
    chief = oarlock.run(*roles, EXAMPLES / "tf/parameter_server.py").lines("chief-0")
    assert "the workers took 400 steps" in chief
    assert any("the weights are on /job:ps/" in line for line in chief)
    assert accuracies(chief)[0] > 85


def test_evaluator_scores_the_chiefs_last_checkpoint(oarlock):
    roles = ["--role", "chief=1", "--role", "evaluator=1"]
    result = oarlock.run(*roles, EXAMPLES / "tf/evaluator.py")
    scores = result.lines("evaluator-0")
    assert scores[-1].startswith("step 300:")
    assert accuracies(scores)[-1] > 85


def test_separate_client_drives_stock_servers(oarlock):
    servers = oarlock.start("-n", "servers", "-p", 1, "-w", 2, "-m", "oarlock.tensorflow.server")
    wait_until(oarlock.jobs, "the job")
    wait_until(lambda: oarlock.describe("servers")["cluster"], "the servers' addresses")
    client = oarlock.spawn(sys.executable, EXAMPLES / "tf/client.py", "servers").wait()
    assert client.returncode == 0
    assert "y = 3.00 x + 2.00" in client.stdout
    assert set(re.findall(r"operations ran on /job:(\w+)/replica:0/task:(\d)", client.stdout)) == {
        ("ps", "0"),
        ("worker", "1"),
    }

    job = oarlock.describe("servers")
    assert job["state"] == "running"
    for task in tasks_of(job).values():
        servers.wait_for(task["address"])
    servers.signal(signal.SIGINT)
    assert servers.wait().returncode == 130


def test_term_stops_mirrored_workers_without_waiting_for_the_grace(oarlock):
    script = oarlock.write(
        "train.py",
        """
        import time
        import tensorflow as tf
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        strategy.reduce("SUM", strategy.run(lambda: tf.ones(4)), axis=None)
        if strategy.cluster_resolver.task_id == 1:
            raise ValueError("bad batch")
        time.sleep(600)
        """,
    )
    oarlock.run("-n", "job", "-w", 2, script, code=1)
    survivor = oarlock.describe("job")["attempts"][0]["tasks"][0]
    assert survivor["exit"]["signal"] == signal.SIGTERM


def test_worker_killed_during_a_reduction_is_blamed(oarlock):
    script = oarlock.write(
        "train.py",
        """
        import os
        import tensorflow as tf
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        for step in range(1000):
            strategy.reduce("SUM", strategy.run(lambda: tf.ones(4)), axis=None)
            if step == 2 and strategy.cluster_resolver.task_id == 1:
                os.kill(os.getpid(), 9)
        """,
    )
    oarlock.run("-n", "job", "-w", 2, script, code=128 + signal.SIGKILL)
    assert cause_of(oarlock.describe("job"))["task"] == "worker-1"
