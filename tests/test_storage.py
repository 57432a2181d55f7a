"""Packages and checkpoints in remote storage."""

import shutil
import uuid

import pytest

import oarlock as sgd
from support.distributions import make_wheel, offline_pip
from support.inside_the_loop import checkpoints_of, run_script, write_script
from support.programs import announce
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
    *files, last = server.written(f"{bucket}/run/checkpoint_000004")
    assert (sorted(files), last) == (["ranks.jsonl", "state.safetensors"], "manifest.json")

    oarlock.wait_until_no_process_is_left()
    shutil.rmtree(oarlock.home)
    assert output(oarlock, *job, "--resume", "--", 6) == "from 4\n"
    assert numbers_in(s3.ls(f"{bucket}/run")) == [5, 6]
    start = ["--from-checkpoint", f"s3://{bucket}/run/checkpoint_000005"]
    assert output(oarlock, *start, count, "--", 0) == "from 5\n"


def test_missing_bucket_does_not_pass_for_a_mirror(oarlock, s3, count):
    for option in "--checkpoint-url", "--checkpoint-dir":
        assert "cannot use s3://absent/run" in refusal(oarlock, option, "s3://absent/run", count)
    assert "absent" not in s3.ls("")


def test_checkpoints_are_kept_in_a_bucket_alone(oarlock, s3, bucket, count):
    job = ["-n", "job", "--resume", "--checkpoint-dir", f"s3://{bucket}/run", "--keep", 2, count]
    finish(oarlock, *job, "--", 3)
    assert numbers_in(s3.ls(f"{bucket}/run")) == [2, 3]
    assert not list(oarlock.home.rglob("*.safetensors"))
    assert [one["number"] for one in checkpoints_of(oarlock, "--verify")] == [2, 3]
    assert output(oarlock, "--from-checkpoint", "job", count, "--", 0) == "from 3\n"

    oarlock.wait_until_no_process_is_left()
    shutil.rmtree(oarlock.home)
    assert output(oarlock, *job, "--", 4) == "from 3\n"
    assert numbers_in(s3.ls(f"{bucket}/run")) == [3, 4]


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
    result = oarlock.run("-n", "another", *job[2:], 3, code=1)
    assert ("every checkpoint in" in result.stderr, result.stdout) == (True, "")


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


def test_best_of_an_earlier_machine_is_kept_until_it_is_beaten(oarlock, mirror):
    script = "for loss in sys.argv[1:]: oarlock.save_checkpoint(loss=int(loss))"
    options = "--resume", "--checkpoint-url", mirror.as_uri(), "--keep-best", "loss:min"
    for losses, numbers in ([2, 5, 6], [1, 3]), ([3, 4], [1, 5]), ([1, 7], [6, 7]):
        shutil.rmtree(oarlock.home, ignore_errors=True)
        run_script(oarlock, script, *options, arguments=losses)
        assert numbers_in(mirror.iterdir()) == numbers
        assert [checkpoint["number"] for checkpoint in checkpoints_of(oarlock)] == numbers


@pytest.mark.parametrize("option", ["--checkpoint-url", "--from-checkpoint"])
def test_storage_that_cannot_be_listed_does_not_pass_for_an_empty_one(
    oarlock, count, mirror, option
):
    mirror.symlink_to(mirror)
    said = refusal(oarlock, "-n", "job", "--resume", option, mirror.as_uri(), count, "--", 1)
    assert "Too many levels of symbolic links" in said


def test_pruning_takes_a_url_as_it_is_and_not_as_a_pattern(oarlock, count, tmp_path):
    """Unlike the local file system, this one has the `rm` that most stores inherit."""
    oarlock.write(
        "site/sitecustomize.py",
        """
        import fsspec, os
        from fsspec.implementations.local import LocalFileSystem

        class Plain(LocalFileSystem):
            rm = fsspec.AbstractFileSystem.rm

            def rm_file(self, path):
                (os.rmdir if os.path.isdir(path) else os.remove)(path)

        fsspec.register_implementation("file", Plain, clobber=True)
        """,
    )
    oarlock.run("--checkpoint-url", f"file://{tmp_path}/rate1", count, 1)
    options = [
        "-n",
        "job",
        "--resume",
        "--keep",
        1,
        "--checkpoint-url",
        f"file://{tmp_path}/rate[12]",
    ]
    for last in 1, 2:
        oarlock.run(*options, count, last, env={"PYTHONPATH": "site"})
    assert numbers_in((tmp_path / "rate1").iterdir()) == [1]
    assert numbers_in((tmp_path / "rate[12]").iterdir()) == [2]


@pytest.mark.parametrize(
    ("name", "rival"), [("second", "first"), ("first", "first, running on another machine,")]
)
def test_second_of_two_jobs_with_one_url_fails_and_harms_nothing(
    oarlock, mirror, tmp_path, name, rival
):
    script = """
        print("ready")
        gang.wait_for(sys.argv[1])
        for step in range(int(sys.argv[2])):
            oarlock.save_checkpoint(writer=sys.argv[1])
    """
    job = ["--checkpoint-url", mirror.as_uri(), "--keep", 1, write_script(oarlock, script)]
    other_machine = {"OARLOCK_HOME": str(tmp_path / "other")}
    second = oarlock.start("-n", name, *job, "second", 3, env=other_machine)
    second.wait_for("ready")
    announce(oarlock, "first")
    oarlock.run("-n", "first", *job, "first", 2)
    announce(oarlock, "second")
    result = second.wait()
    assert (result.returncode, f"job {rival} writes there too" in result.stderr) == (1, True)
    assert [sgd.read_checkpoint(path) for path in mirror.iterdir()] == [{"writer": "first"}]


def test_trainer_does_not_write_over_an_earlier_trainers_runs(owner, mirror):
    trainer = owner.trainer(1, checkpoint_url=mirror.as_uri())
    trainer.run(lambda: sgd.save_checkpoint(step=1))
    trainer.shutdown()
    assert sgd.read_checkpoint(mirror / "run_001") == {"step": 1}
    with pytest.raises(ValueError, match="holds checkpoints already"):
        owner.trainer(1, checkpoint_url=mirror.as_uri())
