"""Bad input gets a line or two that name the cause, exit code 2, and no half-made job."""

import pytest


def assert_refused(result, cause):
    assert (result.returncode, result.stdout) == (2, "")
    assert 1 <= len(result.stderr.splitlines()) <= 2
    assert cause.lower() in result.stderr.lower()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "script"),
        ("missing.py", "missing.py"),
        ("--no-python no-such-program", "no-such-program"),
        ("--no-python ./train.py", "train.py"),
        ("--python /no/such/python train.py", "/no/such/python"),
        ("--frobnicate train.py", "--frobnicate"),
        ("--workers", "--workers"),
        ("-w 0 train.py", "0"),
        ("--nproc-per-node 0 train.py", "--nproc-per-node"),
        ("-w -1 train.py", "-1"),
        ("-w 2GB train.py", "2GB"),
        ("-w 99999999999999999999 train.py", "99999999999999999999"),
        ("--nproc-per-node 2GB train.py", "2GB"),
        ("--role worker=2GB train.py", "2GB"),
        ("--role chief=2 train.py", "chief"),
        ("--role chief=1 --role master=1 train.py", "master"),
        ("--role worker=1,disks=2 train.py", "disks"),
        ("--role ../up=1 train.py", "../up"),
        ("-c many train.py", "many"),
        ("-c nan train.py", "nan"),
        ("--memory 2X train.py", "2X"),
        ("-w 3 -g 1 train.py", "GPU"),
        ("--gpu-visibility some train.py", "some"),
        ("--grace -1 train.py", "--grace"),
        ("--max-restarts -1 train.py", "--max-restarts"),
        ("--until never train.py", "never"),
        ("--master-port 70000 train.py", "70000"),
        ("-w 4 --start-port 65534 train.py", "65534"),
        ("--env NOT_SET train.py", "NOT_SET"),
        ("-n ../escape train.py", "../escape"),
        ("--nnodes 2 train.py", "--nnodes"),
        ("--nnodes 4:1 train.py", "--nnodes"),
        ("-w 2 --min-workers 3 train.py", "--min-workers"),
        ("--hang-timeout 0 train.py", "--hang-timeout"),
        ("--node-rank 1 train.py", "--node-rank"),
        ("--numa-binding node train.py", "--numa-binding"),
        ("--virtual-local-rank train.py", "--virtual-local-rank"),
        ("--logs-specs custom train.py", "--logs-specs"),
        ("--tee 7 train.py", "--tee"),
    ],
)
def test_run_refuses(oarlock, arguments, cause):
    oarlock.write("train.py", "print('started')")
    result = oarlock.run(*arguments.split(), env={"OARLOCK_GPUS": "0,1"}, code=2)
    assert_refused(result, cause)
    assert list(oarlock.home.glob("jobs/*")) == []


def test_home_that_cannot_be_made(oarlock):
    # Permissions would not stop root, but a file in the way stops everyone.
    home = oarlock.write("file", "") / "home"
    result = oarlock.run("--no-python", "true", env={"OARLOCK_HOME": str(home)}, code=2)
    assert_refused(result, str(home))


def test_name_in_use_leaves_the_first_job_alone(oarlock):
    oarlock.run("-n", "taken", "--no-python", "echo", "first")
    before = oarlock.describe("taken")
    assert_refused(oarlock.run("-n", "taken", "--no-python", "echo", "second", code=2), "taken")
    assert oarlock.describe("taken") == before
    assert oarlock.logs("taken-worker-0") == "first\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("frobnicate", "frobnicate"),
        ("jobs frobnicate", "frobnicate"),
        ("jobs describe nothing", "nothing"),
        ("jobs describe ../jobs/job", "../jobs/job"),
        ("jobs logs nothing", "nothing"),
        ("jobs logs job-worker-5", "worker-5"),
        ("jobs logs job --attempt 7", "7"),
    ],
)
def test_other_commands_refuse(oarlock, arguments, cause):
    oarlock.run("-n", "job", "--no-python", "true")
    assert_refused(oarlock.cli(*arguments.split(), code=2), cause)


def test_help_lists_the_options(oarlock):
    assert "jobs" in oarlock.cli("--help").stdout
    assert "--nproc-per-node" in oarlock.run("--help").stdout
