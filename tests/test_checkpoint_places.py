"""Where checkpoints' bytes go: another disk, a disk that hosts share, a URL, and a mirror."""

import re
import shutil
import signal

import pytest

from oarlock import read_checkpoint
from support.inside_the_loop import (
    COUNT,
    checkpoint_paths,
    job_folder,
    run_script,
    run_with_small_disk,
    write_script,
)
from support.launcher import BINARY
from support.processes import running
from support.programs import announce
from support.waiting import wait_until

IN_TURN = """
    for step in 1, 2:
        gang.wait_for(f"go-{step}")
        oarlock.save_checkpoint(step=step)
    gang.wait_for("end")
"""


def test_checkpoint_dir_holds_them_for_every_command_and_outlives_the_job(oarlock):
    disk = oarlock.cwd / "disk"
    run_script(oarlock, COUNT, "--checkpoint-dir", "disk", "--keep", 1, arguments=[2])
    assert [path.resolve() for path in checkpoint_paths(oarlock)] == [disk / "checkpoint_000002"]
    assert run_script(oarlock, COUNT, "--resume", arguments=[3]).lines("worker-0") == ["from 2"]
    assert read_checkpoint(job_folder(oarlock))["step"] == read_checkpoint(disk)["step"] == 3
    moved = run_script(oarlock, COUNT, "--resume", "--checkpoint-dir", "other", code=2)
    assert f"are in {disk}; move them" in moved.stderr
    taken = run_script(oarlock, COUNT, "--checkpoint-dir", disk, name="new", code=2)
    assert "holds checkpoints already" in taken.stderr

    oarlock.cli("jobs", "delete", "job")
    again = run_script(oarlock, COUNT, "--resume", "--checkpoint-dir", disk, arguments=[3])
    assert again.lines("worker-0") == ["from 3"]


def test_job_whose_disk_is_not_mounted_does_not_start_afresh(oarlock):
    run_script(oarlock, COUNT, "--checkpoint-dir", "disk", arguments=[1])
    (oarlock.cwd / "disk").rename(oarlock.cwd / "unmounted")
    (oarlock.cwd / "disk").mkdir()
    assert "mount its disk" in run_script(oarlock, COUNT, "--resume", arguments=[2], code=2).stderr


def test_pickles_that_were_in_a_checkpoint_dir_before_the_job_need_trust(oarlock):
    script = "print(oarlock.load_checkpoint()); oarlock.save_checkpoint(steps=range(3))"
    options = "--resume", "--checkpoint-dir", "disk"
    for loaded in "None", "{'steps': range(0, 3)}":
        assert run_script(oarlock, script, *options).lines("worker-0") == [loaded]
    assert "--trust" in run_script(oarlock, script, *options, name="other", code=1).stderr
    run_script(oarlock, script, *options, "--trust", name="other")


def test_pickles_that_a_run_wrote_to_a_url_load_after_its_fault_and_then_need_trust(oarlock):
    script = """
        state = oarlock.load_checkpoint()
        print(state)
        if state is None:
            oarlock.save_checkpoint(steps=range(3))
            oarlock.wait_for_checkpoint()
            # This takes the save's buffer, so the restart must read the store.
            with oarlock.checkpoint_dir():
                die()
    """
    options = "--resume", "--checkpoint-dir", (oarlock.cwd / "store").as_uri()
    loaded = "{'steps': range(0, 3)}"
    assert run_script(oarlock, script, *options).lines("worker-0") == ["None", loaded]
    assert "--trust" in run_script(oarlock, script, *options, code=1).stderr


def test_two_running_jobs_cannot_share_a_checkpoint_dir(oarlock):
    options = (
        "--checkpoint-dir",
        "disk",
        write_script(oarlock, "print('ready'); gang.wait_for('end')"),
    )
    first = oarlock.start(*options)
    first.wait_for("ready")
    assert "another job is using" in oarlock.run(*options, code=2).stderr
    announce(oarlock, "end")
    assert first.wait().returncode == 0


def test_job_warns_long_before_its_disk_is_full_unless_it_prunes(oarlock):
    script = write_script(oarlock, "for _ in range(3): oarlock.save_checkpoint(bulk=bytes(2**20))")
    for options, warnings in ([], 1), (["--keep", 2], 0):
        disk = oarlock.cwd / "disk"
        result = run_with_small_disk(
            oarlock, disk, "32m", "--checkpoint-dir", disk, *options, script
        )
        assert (result.returncode, result.stderr.count("they will fill the")) == (0, warnings)


def test_stricter_keep_makes_room_on_a_full_disk_before_the_first_save(oarlock):
    script = """
        state = oarlock.load_checkpoint()
        for step in range(state["step"] if state else 0, 12):
            time.sleep(0.05)
            oarlock.save_checkpoint(step=step + 1, bulk=bytes(10**6))
        print("done")
    """
    twice = """
        mkdir disk && mount -t tmpfs -o size=8m tmpfs disk
        "$0" run -n job --checkpoint-dir disk "$1" || "$0" run -n job --resume --keep 2 "$1"
    """
    private = "unshare", "--map-root-user", "--mount", "sh", "-c", twice, BINARY
    result = oarlock.spawn(*private, write_script(oarlock, script)).wait()
    assert "No space left" in result.stderr
    assert (result.returncode, result.lines("worker-0")[-1]) == (0, "done")


def test_checkpoint_that_another_job_starts_from_is_pruned_only_after_that_job(oarlock):
    source = oarlock.start("-n", "job", "--keep", 1, write_script(oarlock, IN_TURN))
    announce(oarlock, "go-1")
    wait_until((job_folder(oarlock) / "checkpoints/checkpoint_000001").exists, "the first")
    text = """
        import gang, oarlock
        print("ready")
        gang.wait_for("load")
        print(oarlock.load_checkpoint())
    """
    reader = oarlock.start("--from-checkpoint", "job", oarlock.write("reader.py", text))
    reader.wait_for("ready")
    announce(oarlock, "go-2")
    wait_until((job_folder(oarlock) / "checkpoints/checkpoint_000002").exists, "the second")
    announce(oarlock, "load")
    assert reader.wait().lines("worker-0") == ["ready", "{'step': 1}"]
    announce(oarlock, "end")
    assert source.wait().returncode == 0
    assert [path.name for path in checkpoint_paths(oarlock)] == ["checkpoint_000002"]


@pytest.mark.parametrize("trouble", ["away", "helper-killed"])
def test_mirror_catches_up_with_no_further_save(oarlock, tmp_path, trouble):
    mirror = tmp_path / "storage/mirror"
    job = oarlock.start("--checkpoint-url", mirror.as_uri(), write_script(oarlock, IN_TURN))
    announce(oarlock, "go-1")
    wait_until((mirror / "checkpoint_000001/manifest.json").exists, "the first upload")
    if trouble == "away":
        mirror.parent.rename(tmp_path / "away")
        mirror.parent.touch()
    else:
        (helper,) = running("oarlock._storage", oarlock.processes())
        helper.kill()
    announce(oarlock, "go-2")
    job.wait_for("will try again")
    if trouble == "away":
        mirror.parent.unlink()
        (tmp_path / "away").rename(mirror.parent)
    job.wait_for("the mirror has caught up")
    assert read_checkpoint(mirror) == {"step": 2}
    announce(oarlock, "end")
    assert job.wait().returncode == 0


def test_mirror_needs_no_hard_links(oarlock, tmp_path):
    source = oarlock.write(
        "no_links.cpp",
        """
        #include <cerrno>
        extern "C" int link() { return errno = EOPNOTSUPP, -1; }
        extern "C" int linkat() { return errno = EOPNOTSUPP, -1; }
        """,
    )
    library = tmp_path / "no_links.so"
    assert oarlock.spawn("c++", "-shared", "-fPIC", source, "-o", library).wait().returncode == 0
    script = "    print(error_of(os.link, __file__, 'link'))" + COUNT
    mirror, env = tmp_path / "mirror", {"LD_PRELOAD": str(library)}
    result = run_script(
        oarlock, script, "--checkpoint-url", mirror.as_uri(), arguments=[2], env=env
    )
    assert "not supported" in result.lines("worker-0")[0]
    assert read_checkpoint(mirror)["step"] == 2


def start_with_a_silent_store(oarlock, tmp_path, option):
    oarlock.write(
        "site/sitecustomize.py",
        f"""
        import os, sys, time
        if "oarlock._storage" in sys.orig_argv:
            from fsspec.implementations.local import LocalFileSystem
            makedirs = LocalFileSystem.makedirs
            def silent(self, path, **keywords):
                if not path.endswith("store"):
                    open({str(tmp_path / "silent")!r}, "w").close()
                    time.sleep(1000)
                makedirs(self, path, **keywords)
            LocalFileSystem.makedirs = silent
        """,
    )
    script = write_script(oarlock, "oarlock.save_checkpoint(step=1); gang.sleep()")
    options = "-n", "job", "--grace", 1000, option, (tmp_path / "store").as_uri()
    job = oarlock.start(*options, script, env={"PYTHONPATH": str(oarlock.cwd / "site")})
    wait_until((tmp_path / "silent").exists, "the store to be asked")
    return job


@pytest.mark.parametrize("option", ["--checkpoint-url", "--checkpoint-dir"])
def test_forced_cancel_does_not_wait_for_a_store_that_is_silent(oarlock, tmp_path, option):
    job = start_with_a_silent_store(oarlock, tmp_path, option)
    oarlock.cli("jobs", "cancel", "job", "--force")
    assert job.wait().returncode == 128 + signal.SIGINT


@pytest.mark.slow
def test_job_says_that_its_mirror_lags(oarlock, tmp_path):
    job = start_with_a_silent_store(oarlock, tmp_path, "--checkpoint-url")
    job.wait_for("the mirror lags by over")
    assert "lacks 1 checkpoint" in job.stderr
    oarlock.cli("jobs", "cancel", "job", "--force")


def test_damaged_checkpoint_is_repaired_from_the_mirror(oarlock, tmp_path):
    options = "--resume", "--keep", 1, "--checkpoint-url", (tmp_path / "mirror").as_uri()
    run_script(oarlock, COUNT, *options, arguments=[2])
    (checkpoint_paths(oarlock)[0] / "state.safetensors").write_text("cut short")
    result = run_script(oarlock, COUNT, *options, arguments=[2])
    assert result.lines("worker-0") == ["from 2"]
    assert "the mirror's copy has replaced it" in result.stderr
    oarlock.cli("jobs", "checkpoints", "job", "--verify")


def test_save_of_another_machine_is_never_taken_for_one_in_memory(oarlock, tmp_path):
    script = """
        step = (oarlock.load_checkpoint_shard() or {"step": 0})["step"]
        if gang.attempt > 0:
            sys.exit(print("loaded", step))
        if step and gang.rank:
            gang.wait_for("ahead"), die()
        oarlock.save_checkpoint_shard(step=step + 1)
        if step:
            gang.announce("ahead"), gang.sleep()
    """
    options = "-w", 2, "--resume", "--checkpoint-url", (tmp_path / "mirror").as_uri()
    run_script(oarlock, script, *options)
    shutil.rmtree(oarlock.home)
    result = run_script(oarlock, script, *options)
    assert result.lines("worker-0") == result.lines("worker-1") == ["loaded 1"]


TWO_HOSTS = """
    ip link set lo up
    echo another > boot
    hosts="--nnodes 2 --rdzv-endpoint 127.0.0.1:29400"
    for attempt in 1 2; do
        unshare --mount sh -c "mount --bind boot /proc/sys/kernel/random/boot_id;
            mount -t tmpfs tmpfs $OARLOCK_HOME; exec $0 run $hosts --node-rank 1" > /dev/null &
        "$0" run $hosts --node-rank 0 -n job --resume "$@" || exit
        wait
    done
    grep lo: /proc/net/dev
"""


@pytest.mark.parametrize("store", ["shared-disk", "url", "link"])
@pytest.mark.parametrize("form", ["pieces", "folder"])
def test_bytes_cross_the_link_only_if_there_is_no_other_way(oarlock, tmp_path, store, form):
    """The hosts differ in their boot ids and homes, and have a network that is theirs alone."""
    script = """
        import oarlock, sys
        rank = oarlock.world_rank()
        bulk = bytes([rank]) * 2**23
        if sys.argv[1] == "pieces":
            state = oarlock.load_checkpoint()
            print(state and state["bulk"] == bulk)
            oarlock.save_checkpoint(bulk=oarlock.per_rank(bulk))
        else:
            folder = oarlock.load_checkpoint_dir()
            print(folder and (folder / str(rank)).read_bytes() == bulk)
            with oarlock.checkpoint_dir() as folder:
                (folder / str(rank)).write_bytes(bulk)
    """
    place = {"shared-disk": tmp_path / "disk", "url": (tmp_path / "disk").as_uri()}.get(store)
    options = ["--checkpoint-dir", place] if place else []
    oarlock.home.mkdir(exist_ok=True)
    private = "unshare", "--map-root-user", "--net", "sh", "-c", TWO_HOSTS, BINARY
    env = {
        "OARLOCK_SECRET": "a-secret-for-this-test-only",
        "PATH": f"{oarlock.env['PATH']}:/usr/sbin",
    }
    result = oarlock.spawn(
        *private, *options, oarlock.write("code/train.py", script), form, env=env
    ).wait()
    assert result.lines("worker-0") == result.lines("worker-1") == ["None", "True"]
    assert (int(re.search(r"lo: *(\d+)", result.stdout)[1]) > 2**20) == (store == "link")
