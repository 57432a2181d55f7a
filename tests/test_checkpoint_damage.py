"""Damaged files, newer formats, and disks with no room."""

import json

import pytest

from oarlock import CheckpointError, read_checkpoint
from support.inside_the_loop import (
    COUNT,
    checkpoint_paths,
    run_script,
    run_with_small_disk,
    write_script,
)
from support.states import write


def truncate(path):
    path.write_bytes(path.read_bytes()[:-10])


def flip_bit(path, offset=-100, bit=0):
    contents = bytearray(path.read_bytes())
    contents[offset] ^= 1 << bit
    path.write_bytes(contents)


def raise_format_digit(path):
    flip_bit(path, path.read_bytes().index(b'"format": 2') + 10, bit=0)


DAMAGE = {
    "truncated": ("state.safetensors", truncate, "state.safetensors is truncated"),
    "flipped": ("state.safetensors", flip_bit, "checksum"),
    "missing": ("state.safetensors", lambda path: path.unlink(), "state.safetensors is missing"),
    "manifest-truncated": ("manifest.json", truncate, "manifest.json"),
    "manifest-flipped": ("manifest.json", flip_bit, "manifest.json"),
    "format-flipped": ("manifest.json", raise_format_digit, "checksum of manifest.json"),
}


@pytest.mark.parametrize(("file", "damage", "words"), DAMAGE.values(), ids=DAMAGE)
def test_damaged_checkpoint_is_skipped_loudly(oarlock, file, damage, words):
    run_script(oarlock, COUNT, arguments=[2])
    older, newest = checkpoint_paths(oarlock)
    damage(newest / file)
    with pytest.raises(CheckpointError, match=f"checkpoint_000002 is damaged.*{words}"):
        read_checkpoint(newest)
    assert words in oarlock.cli("jobs", "checkpoints", "job", "--verify", code=1).stderr

    result = run_script(oarlock, COUNT, "--resume", arguments=[2])
    assert result.lines("worker-0") == ["from 1"]
    assert "checkpoint_000002 is damaged" in result.stderr
    assert read_checkpoint(older)["step"] == 1
    assert read_checkpoint(older.with_name("checkpoint_000003"))["step"] == 2


def test_no_flipped_bit_goes_unnoticed(tmp_path):
    path = write(tmp_path, step=1, weights=b"0123456789")
    for file in path.iterdir():
        for offset in range(file.stat().st_size):
            flip_bit(file, offset, offset % 8)
            with pytest.raises(CheckpointError):
                read_checkpoint(path)
            flip_bit(file, offset, offset % 8)
    assert read_checkpoint(path)["step"] == 1


def test_damaged_file_of_a_folder_is_noticed(oarlock):
    script = """
        print((folder := oarlock.load_checkpoint_dir()) and (folder / "model").read_text())
        for text in sys.argv[1:]:
            with oarlock.checkpoint_dir() as folder:
                (folder / "model").write_text(text)
    """
    run_script(oarlock, script, arguments=["older", "newest"])
    flip_bit(checkpoint_paths(oarlock)[-1] / "files/model", 0)
    result = run_script(oarlock, script, "--resume")
    assert result.lines("worker-0") == ["older"]
    assert "checksum of files/model" in result.stderr


def test_job_never_starts_afresh_when_all_are_damaged(oarlock):
    run_script(oarlock, COUNT, arguments=[2])
    for path in checkpoint_paths(oarlock):
        flip_bit(path / "state.safetensors")
    result = run_script(oarlock, COUNT, "--resume", "--max-restarts", 3, arguments=[3], code=1)
    assert "every checkpoint in" in result.stderr
    assert result.stdout == ""


def test_newer_format_stops_the_job_and_nothing_is_pruned(oarlock):
    run_script(oarlock, COUNT, arguments=[2])
    older, newest = checkpoint_paths(oarlock)
    (newest / "manifest.json").write_text(json.dumps({"format": 3, "files": "elsewhere"}))
    result = run_script(oarlock, COUNT, "--resume", "--keep", 1, arguments=[3], code=1)
    assert "format 3, from a newer version of Oarlock" in result.stderr
    assert result.stdout == ""
    assert checkpoint_paths(oarlock) == [older, newest]
    assert read_checkpoint(older)["step"] == 1


def run_on_a_small_home(oarlock, text, *options):
    return run_with_small_disk(oarlock, oarlock.home, "2m", *options, write_script(oarlock, text))


def test_full_disk_raises_from_a_later_save_and_the_job_can_go_on(oarlock):
    script = """
        oarlock.save_checkpoint(step=1)
        first = oarlock.wait_for_checkpoint()
        oarlock.save_checkpoint(step=2, weights=bytes(2**22))
        # A load waits for the write to end, and leaves its failure for the next save.
        print(oarlock.load_checkpoint(), oarlock.read_checkpoint(first))
        print(error_of(oarlock.save_checkpoint, step=3))
        while error_of(oarlock.save_checkpoint, step=4) or error_of(oarlock.wait_for_checkpoint):
            pass
        print(oarlock.load_checkpoint())
    """
    result = run_on_a_small_home(oarlock, script, "--keep", 1)
    intact, error, later = result.lines("worker-0")
    assert intact == "{'step': 1} {'step': 1}"
    assert error.startswith("CheckpointError")
    assert "No space left on device" in error
    assert later == "{'step': 4}"
    assert result.returncode == 0


def test_full_disk_fails_the_job_if_that_save_was_the_last(oarlock):
    result = run_on_a_small_home(oarlock, "oarlock.save_checkpoint(weights=bytes(2**22))")
    assert result.returncode == 1
    assert "No space left on device" in result.stderr


def test_shards_are_not_committed_when_one_ranks_write_fails(oarlock):
    script = """
        oarlock.save_checkpoint_shard(step=1)
        oarlock.wait_for_checkpoint()
        oarlock.save_checkpoint_shard(step=2, weights=bytes(2**22 * gang.rank))
        print(error_of(oarlock.wait_for_checkpoint))
        print(oarlock.load_checkpoint_shard())
    """
    result = run_on_a_small_home(oarlock, script, "-w", 2)
    for task in "worker-0", "worker-1":
        error, loaded = result.lines(task)
        assert "No space left on device" in error
        assert loaded == "{'step': 1}"
    assert result.returncode == 1
