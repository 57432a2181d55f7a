"""What `oarlock run` starts, and with which arguments."""

import sys

import pytest

PRINT_CALL = """
    import json, os, sys
    print(json.dumps({"name": __name__, "args": sys.argv[1:], "cwd": os.getcwd()}))
"""


def test_script_runs_as_main_in_place_in_every_task(oarlock):
    oarlock.write("code/train.py", PRINT_CALL)
    call = {"name": "__main__", "args": ["a b", ""], "cwd": str(oarlock.cwd)}
    result = oarlock.run("-w", 2, "code/train.py", "a b", "")
    assert result.json_by_task() == {"worker-0": call, "worker-1": call}


def test_one_task_is_the_default(oarlock):
    assert oarlock.run("--no-python", "echo", "hello").stdout == "[worker-0] hello\n"


def test_module_runs_as_main(oarlock):
    oarlock.write("trainer/__init__.py", "")
    oarlock.write("trainer/task.py", PRINT_CALL)
    call = oarlock.run("-m", "trainer.task", "-w", 5).json_by_task()
    assert call == {"worker-0": {"name": "__main__", "args": ["-w", "5"], "cwd": str(oarlock.cwd)}}


def test_options_end_at_the_program(oarlock):
    arguments = ["--nproc_per_node", "3", "--help", "--", "-m", "--learning_rate=1"]
    result = oarlock.run(oarlock.write("train.py", PRINT_CALL), *arguments)
    assert [call["args"] for call in result.json_by_task().values()] == [arguments]


@pytest.mark.parametrize(
    "option", ["--nproc-per-node 2", "--nproc_per_node=2", "--workers=2", "-w2", "--role worker=2"]
)
def test_ways_to_ask_for_two_workers(oarlock, option):
    result = oarlock.run(*option.split(), "--no-python", "printenv", "WORLD_SIZE")
    assert sorted(result.stdout.splitlines()) == ["[worker-0] 2", "[worker-1] 2"]


def test_script_imports_its_sibling(oarlock):
    oarlock.write("code/sibling.py", "VALUE = 7")
    script = oarlock.write("code/train.py", "import sibling; print(sibling.VALUE)")
    assert oarlock.run(script).lines("worker-0") == ["7"]


def test_tasks_use_the_python_that_oarlock_is_installed_in(oarlock):
    script = oarlock.write("train.py", "import sys; print(sys.prefix)")
    assert oarlock.run(script).lines("worker-0") == [sys.prefix]


def test_python_option_chooses_the_interpreter(oarlock):
    python = oarlock.write("python", f'#!/bin/sh\nWRAPPED=yes exec {sys.executable} "$@"\n')
    python.chmod(0o755)
    script = oarlock.write("train.py", "import os; print(os.environ['WRAPPED'])")
    assert oarlock.run("--python", python, script).lines("worker-0") == ["yes"]


def test_job_dir_follows_the_programs_own_arguments(oarlock):
    output = oarlock.cwd / "output"
    result = oarlock.run("--job-dir", output, oarlock.write("train.py", PRINT_CALL), "first")
    assert result.json_by_task()["worker-0"]["args"] == ["first", "--job-dir", str(output)]


def test_program_inherits_only_the_standard_descriptors(oarlock):
    result = oarlock.run("-w", 2, "--no-python", "ls", "/proc/self/fd")
    assert result.lines("worker-1") == ["0", "1", "2", "3"]  # The last is the folder being listed.


def test_program_has_the_signal_dispositions_it_would_have_alone(oarlock):
    command = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]
    alone = oarlock.spawn(*command).wait().stdout.splitlines()
    assert oarlock.run("--no-python", *command).lines("worker-0") == alone


@pytest.mark.slow
def test_a_thousand_tasks(oarlock):
    result = oarlock.run("-w", 1000, "--no-python", "printenv", "RANK")
    ranks = [int(line.split()[1]) for line in result.stdout.splitlines()]
    assert sorted(ranks) == list(range(1000))
