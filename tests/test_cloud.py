"""The command lines of Cloud-ML and ML Engine."""

import json
import shutil
import textwrap

import pytest

from support.command import Terminal
from support.distributions import make_archive, offline_pip
from support.launcher import BINARY, EXAMPLES
from support.submitting import SHOW, finish, refusal, roles_of, shown, submit, wait


def test_cloud_ml_lines_as_typed(oarlock):
    make_archive(oarlock.cwd, "trainer", {"trainer/task.py": textwrap.dedent(SHOW)})
    line = "jobs submit -n distributed -m trainer.task -u trainer-1.0.tar.gz -c 0.3 -M 300M -D"
    answers = "ps\n1\n\n\n\nworker\n2\n0.2\n200M\n0\n\n"
    result = oarlock.cli(*line.split(), input=answers, env=offline_pip(oarlock.cwd))
    assert "--role ps=1 --role worker=2,cpus=0.2,memory=200M,gpus=0" in result.stderr
    wait(oarlock, "distributed")
    assert roles_of(oarlock, "distributed") == {"ps": (1, 0.3, 300), "worker": (2, 0.2, 200)}
    assert "distributed  succeeded" in oarlock.cli("jobs", "list").stdout
    task = json.loads(oarlock.cli("jobs", "logs", "distributed-worker-0").stdout)
    assert json.loads(task["env"]["DISTRIBUTED_CONFIG"]) == task["config"]
    assert task["config"]["task"] == {"type": "worker", "index": 0}
    assert "job" not in task["config"]


def test_ml_engine_line_as_typed(oarlock):
    oarlock.write("trainer/__init__.py", "")
    oarlock.write("util/shared.py", "")
    stay = "if config['task']['type'] != 'master': time.sleep(600)"
    oarlock.write("trainer/task.py", f"import util.shared\n{textwrap.dedent(SHOW)}{stay}")
    line = """jobs submit training census_1 --job-dir out --runtime-version 1.0
        --module-name trainer.task --package-path trainer/ --region us-central1
        --scale-tier STANDARD_1 -- --train-steps 1000"""
    said = oarlock.cli(*line.split()).stderr.splitlines()
    (notice,) = [line for line in said if "--region" in line]
    assert "--runtime-version" in notice
    wait(oarlock, "census_1")

    task = shown(oarlock, "census_1-master-0")
    assert task["args"] == ["--train-steps", "1000", "--job-dir", "out"]
    config = task["config"]
    sizes = {role: len(addresses) for role, addresses in config["cluster"].items()}
    assert (sizes, config["environment"]) == ({"master": 1, "worker": 4, "ps": 3}, "cloud")
    expected = {"scale_tier": "STANDARD_1", "python_module": "trainer.task", "job_dir": "out"}
    assert config["job"].items() >= expected.items()
    assert shown(oarlock, "census_1-ps-2")["config"]["job"] == config["job"]
    replica = oarlock.cli("jobs", "stream-logs", "census_1", "--task-name", "worker-replica-3")
    assert json.loads(replica.stdout)["config"]["task"] == {"type": "worker", "index": 3}


def test_example_runs_from_its_job_file(oarlock):
    shutil.copytree(EXAMPLES / "cloud", oarlock.cwd, dirs_exist_ok=True)
    finish(oarlock, "-f", "job.yaml")
    assert json.loads((oarlock.cwd / "out/line.json").read_text()) == pytest.approx(
        {"slope": 5, "intercept": 10}, abs=0.01
    )


def test_prompt_asks_again_on_a_terminal(oarlock):
    argv = [str(BINARY), "jobs", "submit", "-n", "job", "--program", "true", "-D"]
    terminal = Terminal(argv, cwd=oarlock.cwd, env=oarlock.env)
    terminal.type("master\nmany\n1\n0.5\n64M\n\n\n")
    assert terminal.wait() == 0
    assert terminal.screen.count("How many") == 2
    terminal.close()
    wait(oarlock, "job")
    assert roles_of(oarlock, "job") == {"master": (1, 0.5, 64)}


@pytest.mark.parametrize(
    ("answers", "said"),
    [("", "no role"), ("worker\nmany\n", "many"), ("ps\n1\n\n\n\n2\n", "five answers")],
)
def test_bad_piped_answers_are_refused(oarlock, answers, said):
    assert said in refusal(oarlock, "--program", "true", "-D", input=answers)


@pytest.mark.parametrize(
    ("flags", "roles"),
    [
        ("", {"chief": (1, 4, 15360)}),
        ("--runtime-version 1.15", {"master": (1, 4, 15360)}),
        ("--runtime-version 2.1 -c 1", {"chief": (1, 1, 15360)}),
        (
            "--scale-tier standard-1",
            {"chief": (1, 8, 7372), "worker": (4, 8, 7372), "ps": (3, 4, 15360)},
        ),
        (
            "--scale-tier PREMIUM_1",
            {"chief": (1, 16, 14745), "worker": (19, 16, 14745), "ps": (11, 8, 53248)},
        ),
        (
            "--scale-tier CUSTOM --master-machine-type large_model --worker-count 2"
            " --worker-machine-type n1-highcpu-2",
            {"chief": (1, 8, 53248), "worker": (2, 2, 1843)},
        ),
    ],
)
def test_tiers_and_machine_types(oarlock, flags, roles):
    finish(oarlock, "training", "job", "--program", "true", *flags.split())
    assert roles_of(oarlock, "job") == roles


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--scale-tier CUSTOM", "--master-machine-type"),
        ("--scale-tier BASIC_TPU", "TPU"),
        ("--scale-tier HUGE", "huge"),
        ("--master-machine-type m5.large", "m5.large"),
        ("--worker-machine-type standard", "no count"),
        ("--master-accelerator count=1000,type=nvidia-tesla-k80", "GPU"),
        ("--master-image-uri image", "--master-image-uri"),
        ("--service-account me", "--service-account"),
        ("-d image", "--docker-image"),
        ("-vt nfs", "--volume-type"),
        ("-pc ls", "--prepare-command"),
        ("-nsk zone", "--node-selector-key"),
    ],
)
def test_flags_that_cannot_be_honoured_are_refused_by_name(oarlock, flags, said):
    assert said in refusal(oarlock, "training", "job", "--program", "true", *flags.split())


def test_stock_runtime_flags_get_one_notice(oarlock):
    flags = "-F tensorflow -V 1.0 -gt v100 --priority_class best --staging-bucket gs://b"
    result = oarlock.cli("jobs", "submit", "-W", "--program", "true", *flags.split())
    (notice,) = [line for line in result.stderr.splitlines() if " --" in line]
    assert notice.count("--") == 5


def test_failed_lead_fails_the_job(oarlock):
    wait(oarlock, submit(oarlock, "training", "job", "--program", "false"), code=1)
