"""Packages and checkpoints in remote storage."""

import shutil
import uuid

import pytest

from support.distributions import make_wheel, offline_pip
from support.s3 import S3Server
from support.submitting import COUNT, finish, output, refusal, submit, wait, wait_for_log
from support.waiting import wait_until


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = S3Server(tmp_path_factory.mktemp("s3"))
    yield server
    server.close()


@pytest.fixture
def s3(server, oarlock, monkeypatch):
    oarlock.env |= server.env
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    return server.client()


@pytest.fixture
def bucket(s3):
    name = uuid.uuid4().hex
    s3.mkdir(name)
    return name


@pytest.fixture
def count(oarlock):
    return oarlock.write("count.py", COUNT)


@pytest.fixture
def mirror(tmp_path):
    """A folder, for what does not depend on the kind of storage."""
    return tmp_path / "mirror"


def numbers_in(paths):
    return sorted(int(str(path).rpartition("_")[2]) for path in paths)


def test_package_comes_from_a_bucket(oarlock, s3, bucket, tmp_path):
    wheel = make_wheel(tmp_path, "trainer", {"trainer.py": "print('fetched')"})
    url = f"s3://{bucket}/{wheel.name}"
    assert url in refusal(oarlock, "-m", "trainer", "-u", url)
    s3.put_file(wheel, url)
    assert output(oarlock, "-m", "trainer", "-u", url, env=offline_pip(tmp_path)) == "fetched\n"


def test_mirror_resumes_the_job_on_a_fresh_machine(oarlock, server, s3, bucket, count):
    job = ["-n", "job", "--checkpoint-url", f"s3://{bucket}/run", "--keep", 2, count]
    finish(oarlock, *job, "--", 4)
    assert numbers_in(s3.ls(f"{bucket}/run")) == [3, 4]
    assert server.written(f"{bucket}/run/checkpoint_000004") == [
        "state.safetensors",
        "manifest.json",
    ]

    oarlock.wait_until_no_process_is_left()
    shutil.rmtree(oarlock.home)
    assert output(oarlock, *job, "--resume", "--", 6) == "from 4\n"
    assert numbers_in(s3.ls(f"{bucket}/run"))[-2:] == [5, 6]
    start = ["--from-checkpoint", f"s3://{bucket}/run/checkpoint_000005"]
    assert output(oarlock, *start, count, "--", 0) == "from 5\n"


def test_missing_bucket_does_not_pass_for_a_mirror(oarlock, s3, count):
    result = oarlock.run("--checkpoint-url", "s3://absent/run", count, 1, code=None)
    assert "absent" not in s3.ls("")
    assert result.returncode != 0
    assert "s3://absent/run" in result.stderr


def test_checkpoints_are_mirrored_while_the_job_runs(oarlock, count, mirror):
    submit(oarlock, "-n", "job", "--checkpoint-url", mirror.as_uri(), count, "--", 1, "stay")
    wait_for_log(oarlock, "job", "ready")
    wait_until((mirror / "checkpoint_000001/manifest.json").exists, "the mirror")
    oarlock.cli("jobs", "cancel", "job")
    oarlock.cli("jobs", "delete", "job", "--force")
    assert "--resume" in refusal(oarlock, "--checkpoint-url", mirror.as_uri(), count)


def test_unfinished_and_damaged_checkpoints_are_passed_over(oarlock, count, mirror):
    finish(oarlock, "--checkpoint-url", mirror.as_uri(), count, "--", 3)
    (mirror / "checkpoint_000003/manifest.json").unlink()
    (mirror / "checkpoint_000002/state.safetensors").write_text("cut short")
    job = ["-n", "new", "--resume", "--checkpoint-url", mirror.as_uri(), count]
    result = oarlock.run(*job, 3)
    assert result.lines("worker-0") == ["from 1"]
    assert "checkpoint_000002" in result.stderr
    again = oarlock.run("--from-checkpoint", mirror.as_uri(), count, 0)
    assert again.lines("worker-0") == ["from 3"]

    for file in mirror.glob("*/state.safetensors"):
        file.unlink()
    assert "damaged" in refusal(oarlock, *job, "-n", "another")


def test_folder_checkpoint_comes_back_whole(oarlock, s3, bucket):
    script = oarlock.write(
        "train.py",
        """
        import oarlock, pathlib
        if loaded := oarlock.load_checkpoint_dir():
            print(sorted(path.name for path in pathlib.Path(loaded).rglob("*")))
            exit()
        with oarlock.checkpoint_dir() as path:
            pathlib.Path(path, "empty").mkdir()
            pathlib.Path(path, "deep").mkdir()
            for name in "a [1]*?.bin", "deep/b #%20::c":
                pathlib.Path(path, name).write_text(name)
        """,
    )
    finish(oarlock, "--checkpoint-url", f"s3://{bucket}", script)
    printed = output(oarlock, "--from-checkpoint", f"s3://{bucket}", script)
    assert printed == "['a [1]*?.bin', 'b #%20::c', 'deep', 'empty']\n"


def test_remote_pickles_need_trust(oarlock, mirror):
    text = "import oarlock; oarlock.load_checkpoint(); oarlock.save_checkpoint(steps=range(3))"
    script = oarlock.write("train.py", text)
    finish(oarlock, "--checkpoint-url", mirror.as_uri(), script)
    assert "--trust" in refusal(oarlock, "--from-checkpoint", mirror.as_uri(), script)
    finish(oarlock, "--from-checkpoint", mirror.as_uri(), "--trust", script)
    job = ["-n", "new", "--resume", "--checkpoint-url", mirror.as_uri(), script]
    result = oarlock.run(*job, code=None)
    assert result.returncode != 0
    assert "trust" in result.stderr


def test_mirror_that_cannot_be_written_fails_the_job_but_keeps_its_checkpoint(
    oarlock, count, mirror
):
    mirror.mkdir()
    (mirror / "checkpoint_000001").write_text("in the way")
    submit(oarlock, "-n", "job", "--checkpoint-url", mirror.as_uri(), count, "--", 1)
    assert "could not be copied" in wait(oarlock, "job", code=1).stderr
    (mirror / "checkpoint_000001").unlink()
    oarlock.cli("jobs", "resume", "job", "-W")
    assert (mirror / "checkpoint_000001/manifest.json").exists()


def test_unusable_urls_are_refused(oarlock, count, mirror):
    assert "no checkpoint" in refusal(oarlock, "--from-checkpoint", mirror.as_uri(), count)
    assert "fds" in refusal(oarlock, "--checkpoint-url", "fds://bucket/run", count)
