"""Job folders, checkpoints and mirrors that release 0.1.0 wrote, in format 1."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from oarlock import read_checkpoint
from support.inside_the_loop import checkpoints_of, values_of

RELEASED = Path(__file__).with_name("released")
FORMS = ["state", "shards", "folder", "lone"]


@pytest.fixture
def mirrors(oarlock, tmp_path):
    """Also puts the jobs, which are named for their forms, into the home."""
    with tarfile.open(RELEASED / "0.1.0.tar.gz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path / "released")
    shutil.copytree(tmp_path / "released/home", oarlock.home, dirs_exist_ok=True)
    shutil.copy(RELEASED / "program.py", oarlock.cwd)
    return tmp_path / "released/mirror"


def formats_in(folder):
    manifests = sorted(folder.glob("checkpoint_*/manifest.json"))
    return [json.loads(path.read_text())["format"] for path in manifests]


@pytest.mark.parametrize("form", FORMS)
def test_job_resumes_and_its_mirror_goes_on(oarlock, mirrors, form):
    assert oarlock.describe(form)["state"] == "succeeded"
    assert [one["step"] for one in checkpoints_of(oarlock, "--verify", job=form)] == [1, 2]
    job = "-n", form, "-w", 2, "--resume", "--checkpoint-url", (mirrors / form).as_uri()
    assert oarlock.run(*job, "--keep", 2, "program.py", form, 3).lines("worker-1") == ["from 2"]
    assert values_of(oarlock, "loss", job=form) == [1, 1 / 2, 1 / 3]
    assert formats_in(mirrors / form) == [1, 2]
    assert formats_in(oarlock.home / "jobs" / form / "checkpoints") == [1, 2]
    assert oarlock.run(*job, "program.py", form, 3).lines("worker-1") == ["from 3"]


@pytest.mark.parametrize("form", FORMS)
def test_fresh_machine_starts_from_the_mirror(oarlock, mirrors, form):
    shutil.rmtree(oarlock.home)
    url = (mirrors / form).as_uri()
    for source in ["--from-checkpoint", url], ["-n", form, "--resume", "--checkpoint-url", url]:
        result = oarlock.run("-w", 2, "--trust", *source, "program.py", form, 3)
        assert result.lines("worker-1") == ["from 2"]
    assert formats_in(mirrors / form) == [1, 1, 2]


def test_checkpoints_are_read_outside_a_job(mirrors):
    state = read_checkpoint(mirrors / "state", trust=True)
    assert state["model"]["first"].tolist() == [[2, 5], [3, 6], [4, 7]]
    assert (state["objects"][0].again, state["objects"][1]) == ("slow", range(2))
    shards = read_checkpoint(mirrors / "shards", trust=True)
    assert [shard["other"][-1] for shard in shards] == [{0}, {1}]
    assert (read_checkpoint(mirrors / "folder") / "parts/1").read_text() == "2"
    assert (read_checkpoint(mirrors / "lone") / "contested").read_text() == "0"
