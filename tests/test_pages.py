"""The README's and the getting-started page's commands and code, taken from the pages."""

import re
import shlex
import subprocess
import tomllib

import pytest

from support.pages import ROOT, assert_transcript, blocks, commands

# These install and build, so test_install.py runs their like; here they are checked for sense.
SET_UP = ("make ", "pip install ", "sudo apt-get install ")

# What the README's fragment leaves to its reader.
MODEL = """
import oarlock, torch
model = torch.nn.Linear(1, 1)
def train_one_epoch(model):
    return model(torch.ones(1))
"""


def lines_of(page, starts):
    lines = [line for _, block in blocks(page) for line in commands(block)]
    return [line for line in lines if line.startswith(starts)]


def shell(launcher, line):
    result = launcher.spawn("sh", "-c", line).wait()
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


def test_getting_started_runs_and_prints_what_it_shows(oarlock):
    printed, transcripts = "", 0
    for language, block in blocks("docs/getting-started.md"):
        if language == "python":
            oarlock.write(re.match(r"# (\S+)\n", block)[1], block)
        elif language == "sh":
            lines = [line for line in commands(block) if not line.startswith(SET_UP)]
            printed = "".join(shell(oarlock, line) for line in lines)
        else:
            assert_transcript(block, printed)
            transcripts += 1
    assert transcripts


def test_readme_commands_run_its_code_here_and_on_a_cluster(ray):
    front = ray.front
    (fragment,) = (block for language, block in blocks("README.md") if language == "python")
    front.write("train.py", MODEL + fragment)
    front.write("trainer/task.py", "import os; print(os.environ['TF_CONFIG'])")
    front.env["RAY_ADDRESS"] = ray.cluster.address
    for line in lines_of("README.md", "oarlock "):
        # A job that is larger than the test's cluster would wait for more nodes.
        shell(front, re.sub(r"(--engine ray .*-w) \d+", rf"\1 {len(ray.hosts)}", line))
    jobs = front.jobs()
    assert jobs
    for job in jobs:
        front.cli("jobs", "wait", job["name"])


@pytest.mark.parametrize("page", ["README.md", "docs/getting-started.md", "docs/install.md"])
def test_set_up_lines_name_real_targets_extras_and_packages(page):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    makefile = (ROOT / "Makefile").read_text().replace("\\\n", "")
    installed = re.search(r"^BUILD_PACKAGES := (.*)", makefile, re.MULTILINE)[1].split()
    lines = lines_of(page, SET_UP)
    assert lines
    for line in lines:
        words = shlex.split(line, comments=True)
        if words[0] == "make":
            subprocess.run(["make", "--dry-run", *words[1:]], cwd=ROOT, check=True)
        elif words[0] == "pip":
            extras = ",".join(re.findall(r"\.\[(.*?)\]", line))
            assert set(re.findall(r"\w+", extras)) <= set(project["optional-dependencies"])
        else:
            assert set(words[3:]) == set(installed) - {"ccache", "python3-venv"}
