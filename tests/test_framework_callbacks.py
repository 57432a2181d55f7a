"""The callbacks for Lightning, Transformers and Keras, through a kill and a preemption."""

import json
import re
import shutil
import signal
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent / "callback_programs"
KERAS_ON_JAX = ["--framework", "jax", "--env", "KERAS_BACKEND=jax"]


def steps_of(result):
    return [int(step) for step in re.findall(r"^\[worker-0\] step (\d+)$", result.stdout, re.M)]


def assert_same_as_unbroken(result, ranks=2):
    weights = re.findall(r"^\[worker-\d\] (?:un)?broken: (.*)$", result.stdout, re.M)
    assert len(weights) == 2 * ranks
    assert len(set(weights)) == 1


def reported(oarlock, key):
    reports = json.loads(oarlock.cli("jobs", "metrics", "job", "--json").stdout)
    return [report["values"][key] for report in reports if "loss" in report["values"]]


def kill_preempt_and_resume(oarlock, program, *options):
    """Rank 1 is killed before step 6, and the job is preempted at step 10.

    Returns the steps that began after the job was resumed.
    """
    command = "-n", "job", "--resume", "-w", 2, *options, PROGRAMS / program
    job = oarlock.start(*command, "kill", "stop")
    job.wait_for("waiting for a preemption", count=2)
    job.signal(signal.SIGTERM)
    first = job.wait()
    assert first.returncode == 128 + signal.SIGTERM
    assert "broken:" not in first.stdout, "the program went on as if training had finished"
    # Rank 0 may or may not have begun step 6 when it was stopped.
    assert steps_of(first)[:5] + steps_of(first)[-6:] == [1, 2, 3, 4, 5, 5, 6, 7, 8, 9, 10]
    record = oarlock.describe("job")
    assert record["state"] == "preempted"
    assert [task["exit"]["code"] for task in record["attempts"][1]["tasks"]] == [0, 0]

    resumed = oarlock.run(*command)
    assert_same_as_unbroken(resumed)
    return steps_of(resumed)


@pytest.mark.parametrize("program", ["on_lightning.py", "on_transformers.py"])
def test_trainer_goes_on_from_the_step_at_which_it_stopped(oarlock, program):
    assert kill_preempt_and_resume(oarlock, program) == list(range(11, 17))
    assert reported(oarlock, "step") == list(range(1, 17))


@pytest.mark.parametrize(
    "options",
    [KERAS_ON_JAX, pytest.param(["--env", "KERAS_BACKEND=torch"], marks=pytest.mark.slow)],
    ids=["jax", "torch"],
)
def test_keras_goes_on_from_the_step_at_which_it_stopped(oarlock, options):
    assert kill_preempt_and_resume(oarlock, "on_keras.py", *options) == list(range(11, 17))
    assert reported(oarlock, "epoch") == [0, 1, 2, 3]


def through_every_fault(oarlock, *command):
    """One rank is killed before step 6, preempted at step 10, and killed once it has trained.

    It is resumed without its output folder. Returns all that it printed.
    """
    command = "-n", "job", "--resume", *command
    job = oarlock.start(*command, "kill", "stop")
    job.wait_for("waiting for a preemption")
    job.signal(signal.SIGTERM)
    first = job.wait()
    assert first.returncode == 128 + signal.SIGTERM
    shutil.rmtree(oarlock.cwd / "out", ignore_errors=True)
    resumed = oarlock.run(*command)
    assert len(oarlock.describe("job")["attempts"]) == 4
    return first.stdout + resumed.stdout


@pytest.mark.parametrize("source", ["sampler", pytest.param("shard", marks=pytest.mark.slow)])
def test_lightning_reads_each_epoch_whole_and_stays_stopped(oarlock, source):
    printed = through_every_fault(oarlock, PROGRAMS / "lightning_on_shards.py", source)
    epoch = ["0", "2", "4", "6"]
    assert re.findall(r"trained on (\d+)", printed) == [*epoch, "0", *epoch, *epoch]
    reports = json.loads(oarlock.cli("jobs", "metrics", "job", "--json").stdout)
    assert {report["values"]["rows"] for report in reports} == {8}


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["jax", "torch", "tensorflow"])
def test_keras_reads_each_epoch_whole_at_its_rate_and_stays_stopped(oarlock, backend):
    command = "--env", f"KERAS_BACKEND={backend}", PROGRAMS / "keras_on_shards.py"
    epochs = [f"epoch {epoch}: mean row 3.5, rate {0.5 ** (epoch + 1)}" for epoch in range(4)]
    printed = through_every_fault(oarlock, *command)
    assert re.findall(r"(?:epoch|weight) .*", printed) == [*epochs, "weight 7.0"]


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["max_steps", "best", "early"])
def test_transformers_ends_as_an_unbroken_run_does(oarlock, ending):
    printed = through_every_fault(oarlock, PROGRAMS / "transformers_endings.py", ending)
    broken, unbroken = re.findall(r"broken: (.*)", printed)
    assert broken == unbroken


@pytest.mark.slow
def test_transformers_resumes_on_hosts_with_no_disk_in_common(hosts):
    result = hosts.run(PROGRAMS / "on_transformers.py", "kill")
    assert steps_of(result)[-12:] == list(range(5, 17))
    assert steps_of(result).count(1) == 1
    assert_same_as_unbroken(result, ranks=3)


@pytest.mark.slow
@pytest.mark.parametrize("program", ["on_lightning.py", "on_transformers.py"])
def test_a_program_that_ignores_its_checkpoint_is_refused(oarlock, program):
    result = oarlock.run("-w", 2, PROGRAMS / program, "kill", "forget", code=1)
    assert "training did not start from it" in result.stderr


@pytest.mark.slow
def test_lightning_ranks_that_would_train_apart_are_refused(oarlock):
    text = (PROGRAMS / "on_lightning.py").read_text().replace("devices=2,", "")
    script = oarlock.write("train.py", text)
    result = oarlock.run("-w", 2, script, env={"PYTHONPATH": str(PROGRAMS)}, code=1)
    assert "trains on 1 of the job's 2 ranks" in result.stderr


@pytest.mark.slow
def test_term_to_a_lightning_task_is_a_fault_and_not_the_end_of_training(oarlock):
    faults = (PROGRAMS / "faults.py").read_text()
    oarlock.write("faults.py", faults.replace("SIGKILL", "SIGTERM"))
    script = oarlock.write("train.py", (PROGRAMS / "on_lightning.py").read_text())
    result = oarlock.run("-w", 2, script, "kill")
    assert "was killed by SIGTERM; restarting" in result.stderr
    assert_same_as_unbroken(result)


@pytest.mark.slow
def test_keras_on_tensorflow_resumes_and_refuses_what_it_cannot_resume(oarlock):
    program = """
        import sys
        import keras, numpy as np
        import oarlock.keras

        units, epochs, fits = map(int, sys.argv[1:])
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input([2]), keras.layers.Dense(units)])
        model.compile("adam", "mse")
        for _ in range(fits):
            rows, callbacks = np.ones((4, 2)), [oarlock.keras.OarlockCallback()]
            history = model.fit(rows, rows[:, :1], epochs=epochs, verbose=0, callbacks=callbacks)
        print(history.epoch, model.get_weights()[0].tolist(), sep="\\n")
    """
    script = oarlock.write("train.py", program)
    _, unbroken = oarlock.run(script, 1, 4, 1).lines("worker-0")
    job = "-n", "job", "--resume", script
    assert "oarlock.stage" in oarlock.run(*job, 1, 2, 2, code=1).stderr
    assert "of another model" in oarlock.run(*job, 3, 4, 1, code=1).stderr
    assert oarlock.run(*job, 1, 4, 1).lines("worker-0") == ["[0, 1, 2, 3]", unbroken]
