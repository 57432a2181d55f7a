"""The three forms of checkpoint, saved and loaded within one job."""

from pathlib import Path

import pytest

from oarlock import CheckpointError, read_checkpoint
from support.inside_the_loop import checkpoint_paths, checkpoints_of, job_folder, run_script


def test_fresh_start_loads_nothing(oarlock):
    script = """
        print(oarlock.load_checkpoint(), oarlock.load_checkpoint_shard(),
              oarlock.load_checkpoint_dir(), oarlock.wait_for_checkpoint())
    """
    assert run_script(oarlock, script).lines("worker-0") == ["None None None None"]
    assert "has no checkpoints" in oarlock.cli("jobs", "checkpoints", "job").stdout
    with pytest.raises(CheckpointError, match="holds no Oarlock checkpoint"):
        read_checkpoint(job_folder(oarlock))
    with pytest.raises(CheckpointError, match="there is no checkpoint at"):
        read_checkpoint(oarlock.cwd / "absent")


@pytest.mark.parametrize("savers", [{0}, {0, 1}], ids=["rank-0", "all"])
def test_every_rank_gets_a_private_copy_of_rank_zeros_state(oarlock, savers):
    script = f"""
        import numpy as np
        if gang.attempt == 0:
            if gang.rank in {savers}:
                oarlock.save_checkpoint(weights=np.full(2, gang.rank))
            gang.announce(f"saved-{{gang.rank}}")
            gang.wait_for("saved-0"), gang.wait_for("saved-1")
            die()
        if gang.rank == 1:
            gang.wait_for("changed")
        weights = oarlock.load_checkpoint()["weights"]
        print(weights)
        weights += 7
        gang.announce("changed")
    """
    result = run_script(oarlock, script, "-w", 2, "--max-restarts", 1)
    assert result.lines("worker-0") == result.lines("worker-1") == ["[0 0]"]
    assert len(checkpoints_of(oarlock)) == 1


def test_saving_only_on_other_ranks_is_an_error(oarlock):
    result = run_script(oarlock, "if gang.rank: oarlock.save_checkpoint(step=1)", "-w", 2, code=1)
    assert "worker-1 called save_checkpoint()" in result.stderr
    assert "save_checkpoint_shard()" in result.stderr


def test_wait_returns_a_folder_that_is_already_whole(oarlock):
    script = """
        for step in 1, 2:
            oarlock.save_checkpoint(step=step, weights=bytes(2**24))
        path = oarlock.wait_for_checkpoint()
        print(path.name, oarlock.read_checkpoint(path)["step"])
    """
    assert run_script(oarlock, script).lines("worker-0") == ["checkpoint_000002 2"]


def test_listing_and_reading_outside_the_job(oarlock):
    script = """
        for epoch in 1, 2:
            oarlock.report(loss=0.5), oarlock.report(loss=1 / epoch)
            oarlock.save_checkpoint(epoch=epoch)
    """
    run_script(oarlock, script)
    first, second = checkpoints_of(oarlock, "--verify")
    assert (first["number"], first["form"], first["step"], first["attempt"]) == (1, "state", 2, 0)
    assert second["scores"] == {"epoch": 2, "loss": 0.5}
    files = [Path(second["path"], name) for name in ("state.safetensors", "ranks.jsonl")]
    assert second["size"] == sum(file.stat().st_size for file in files)
    row = oarlock.cli("jobs", "checkpoints", "job").stdout.splitlines()[-1].split()
    assert row[:4] + row[-2:] == ["checkpoint_000002", "state", "4", "0", "epoch=2", "loss=0.5"]

    assert read_checkpoint(first["path"]) == {"epoch": 1}
    for folder in job_folder(oarlock), job_folder(oarlock) / "checkpoints":
        assert read_checkpoint(folder) == {"epoch": 2}


def test_any_thread_may_save(oarlock):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        def save(step):
            oarlock.save_checkpoint(step=step, weights=bytes([step]) * 300_000 * step)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(save, range(12)))
    """
    run_script(oarlock, script)
    states = [read_checkpoint(path) for path in checkpoint_paths(oarlock)]
    assert sorted(state["step"] for state in states) == list(range(12))
    assert all(one["weights"] == bytes([one["step"]]) * 300_000 * one["step"] for one in states)


SHARDS = """
    print(error_of(oarlock.load_checkpoint_shard) or oarlock.load_checkpoint_shard())
    print(oarlock.load_checkpoint_shard(rank=1))
    if sys.argv[1:] == ["save"]:
        oarlock.save_checkpoint_shard(own=gang.rank)
"""


def test_each_rank_gets_its_own_shard_until_the_number_of_ranks_changes(oarlock):
    run_script(oarlock, SHARDS, "-w", 2, arguments=["save"])
    (path,) = checkpoint_paths(oarlock)
    assert read_checkpoint(path) == [{"own": 0}, {"own": 1}]
    assert read_checkpoint(path, rank=1) == {"own": 1}
    with pytest.raises(ValueError, match="none for rank 2"):
        read_checkpoint(path, rank=2)

    same = run_script(oarlock, SHARDS, "-w", 2, "--resume")
    assert same.lines("worker-0") == ["{'own': 0}", "{'own': 1}"]
    assert same.lines("worker-1") == ["{'own': 1}", "{'own': 1}"]
    error, named = run_script(oarlock, SHARDS, "-w", 3, "--resume").lines("worker-2")
    assert "saved by 2 ranks, and the job now has 3" in error
    assert named == "{'own': 1}"


def test_shard_that_one_rank_cannot_save_is_dropped_and_later_ones_line_up(oarlock):
    script = """
        import threading
        for step in 1, 2, 3:
            extra = threading.Lock() if (gang.rank, step) == (1, 2) else None
            print(error_of(oarlock.save_checkpoint_shard, step=step, extra=extra))
    """
    assert "cannot save 'extra'" in run_script(oarlock, script, "-w", 2).lines("worker-1")[1]
    saved = [read_checkpoint(path) for path in checkpoint_paths(oarlock)]
    assert [[shard["step"] for shard in shards] for shards in saved] == [[1, 1], [3, 3]]


@pytest.mark.parametrize(
    ("save", "advice"),
    [
        ("oarlock.save_checkpoint_shard(step=1)", "save_checkpoint_shard()"),
        ("with oarlock.checkpoint_dir(): pass", "all_ranks=False"),
    ],
    ids=["shards", "folder"],
)
def test_rank_that_never_gives_its_part_fails_the_job_by_name(oarlock, save, advice):
    script = f"""
        if gang.rank == 0:
            {save}
            print(error_of(oarlock.wait_for_checkpoint))
    """
    result = run_script(oarlock, script, "-w", 2, code=1)
    for output in result.stdout, result.stderr:
        assert "worker-1 did not make call 1" in output
        assert advice in output
    assert checkpoints_of(oarlock) == []


def test_rank_that_is_stopped_before_the_leads_last_save_is_named(oarlock):
    script = "gang.sleep() if gang.rank else oarlock.save_checkpoint_shard(step=1)"
    result = run_script(oarlock, script, "-w", 2, "--until", "lead", "--grace", 0.3)
    assert "last save is not a checkpoint: worker-1 did not make call 1" in result.stderr
    assert list(job_folder(oarlock).glob("checkpoints/.pending-*/*.safetensors"))


def test_other_ranks_may_finish_the_leads_last_save_after_it_has_gone(oarlock):
    script = """
        if gang.rank == 0:
            open("pid", "w").write(str(os.getpid()))
            oarlock.save_checkpoint_shard(own=0)
            sys.exit(gang.announce("saved"))
        gang.wait_for("saved")
        while os.path.exists(f"/proc/{open('pid').read()}"):
            time.sleep(0.01)
        # Long enough for a stop that must not come.
        time.sleep(0.3)
        oarlock.save_checkpoint_shard(own=1)
        gang.sleep()
    """
    run_script(oarlock, script, "-w", 2, "--until", "lead")
    assert read_checkpoint(job_folder(oarlock)) == [{"own": 0}, {"own": 1}]


def test_folder_holds_the_union_of_every_ranks_files(oarlock):
    script = """
        with oarlock.checkpoint_dir() as folder:
            assert not list(folder.iterdir())
            (folder / "parts" / "empty").mkdir(parents=True)
            (folder / "parts" / str(gang.rank)).write_text("own")
            (folder / "config").write_text("same")
        folder = oarlock.load_checkpoint_dir()
        print(*sorted(str(path.relative_to(folder)) for path in folder.rglob("*")))
    """
    result = run_script(oarlock, script, "-w", 2)
    listing = ["config parts parts/0 parts/1 parts/empty"]
    assert result.lines("worker-0") == result.lines("worker-1") == listing
    assert "different contents" not in result.stderr
    assert (read_checkpoint(job_folder(oarlock)) / "parts/1").read_text() == "own"


def test_lowest_rank_wins_a_clash_and_the_other_file_is_kept(oarlock):
    script = "with oarlock.checkpoint_dir() as folder: (folder / 'model').write_text(gang.task)"
    assert "different contents to model" in run_script(oarlock, script, "-w", 2).stderr
    (path,) = checkpoint_paths(oarlock)
    assert (path / "files/model").read_text() == "worker-0"
    assert (path / "clashes/rank-1/model").read_text() == "worker-1"


def test_lone_writer_needs_no_peer_and_a_block_that_raises_keeps_nothing(oarlock):
    script = """
        def save(text):
            with oarlock.checkpoint_dir(all_ranks=False) as folder:
                (folder / "model").write_text(text)
                assert text == "whole"
        if gang.rank == 1:
            for text in "torn", "torn", "torn", "whole", "torn":
                error_of(save, text)
    """
    run_script(oarlock, script, "-w", 2)
    (path,) = (job_folder(oarlock) / "checkpoints").iterdir()
    assert (read_checkpoint(path) / "model").read_text() == "whole"


def test_link_in_a_folder_is_refused_by_name(oarlock):
    script = "with oarlock.checkpoint_dir() as folder: (folder / 'latest').symlink_to(__file__)"
    assert "latest is a link" in run_script(oarlock, script, code=1).stderr


def test_wrong_form_of_load_names_the_right_one(oarlock):
    script = """
        oarlock.save_checkpoint(step=1)
        print(error_of(oarlock.load_checkpoint_dir))
        oarlock.save_checkpoint_shard(step=2)
        print(error_of(oarlock.load_checkpoint))
        with oarlock.checkpoint_dir() as folder:
            (folder / "model").touch()
        print(error_of(oarlock.load_checkpoint_shard))
    """
    advice = [line.split()[-1] for line in run_script(oarlock, script).lines("worker-0")]
    assert advice == ["load_checkpoint()", "load_checkpoint_shard()", "load_checkpoint_dir()"]
