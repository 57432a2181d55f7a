"""The folder form keeps only files that are whole."""

import pytest

from oarlock import read_checkpoint
from support.inside_the_loop import checkpoint_paths, job_folder, run_script

GOOD = """
    with oarlock.checkpoint_dir() as folder:
        (folder / "model").write_text("good")
"""


@pytest.mark.parametrize(
    ("block", "ranks", "words"),
    [
        ("(folder / 'empty').mkdir()", 1, "no file was written"),
        ("pass", 2, "no file was written"),
        ("file = (folder / 'model').open('w')", 1, "model is still open for writing"),
        (
            "subprocess.Popen(['sleep', '60'], stdout=(folder / 'model').open('w'))",
            1,
            "model is still open for writing",
        ),
        ("(folder / '__0_0.distcp').touch()", 1, "had not written its .metadata"),
    ],
    ids=["empty", "empty-on-all-ranks", "open", "open-in-a-child", "half-of-dcp"],
)
def test_unfinished_folder_is_refused_and_costs_no_checkpoint(oarlock, block, ranks, words):
    script = f"""{GOOD}
    import subprocess
    with oarlock.checkpoint_dir() as folder:
        {block}
    """
    result = run_script(oarlock, script, "-w", ranks, "--keep", 1, code=1)
    assert words in result.stderr
    assert "commit_after()" in result.stderr
    (path,) = (job_folder(oarlock) / "checkpoints").iterdir()
    assert (read_checkpoint(path) / "model").read_text() == "good"


def test_folder_is_committed_after_its_future_and_before_any_later_save(oarlock):
    script = """
        from concurrent.futures import Future
        with oarlock.checkpoint_dir() as first:
            oarlock.commit_after(future := Future())
        with oarlock.checkpoint_dir() as second:
            (second / "model").write_text("second")
        (first / "model").write_text("first")
        future.set_result(None)
    """
    run_script(oarlock, script)
    texts = [(read_checkpoint(path) / "model").read_text() for path in checkpoint_paths(oarlock)]
    assert texts == ["first", "second"]


@pytest.mark.parametrize(
    ("ending", "code", "words"),
    [
        ("future.set_exception(OSError('no room'))", 1, "OSError: no room"),
        ("die()", 137, "SIGKILL"),
    ],
    ids=["raises", "dies"],
)
def test_future_that_never_succeeds_keeps_nothing(oarlock, ending, code, words):
    script = f"""{GOOD}
    from concurrent.futures import Future
    with oarlock.checkpoint_dir() as folder:
        (folder / "model").write_text("half")
        oarlock.commit_after(future := Future())
    {ending}
    """
    assert words in run_script(oarlock, script, "--keep", 1, code=code).stderr
    (path,) = (job_folder(oarlock) / "checkpoints").iterdir()
    assert (read_checkpoint(path) / "model").read_text() == "good"


def test_pytorchs_async_save_is_committed_though_the_program_ends_at_once(oarlock):
    script = """
        import torch
        import torch.distributed.checkpoint as dcp
        state = {"weights": torch.ones(2_000_000)}
        if folder := oarlock.load_checkpoint_dir():
            dcp.load(state, checkpoint_id=folder)
        print(state["weights"].add_(1).mean().item())
        with oarlock.checkpoint_dir() as folder:
            oarlock.commit_after(dcp.async_save(state, checkpoint_id=folder))
    """
    assert [run_script(oarlock, script, "--resume").lines("worker-0") for _ in "12"] == [
        ["2.0"],
        ["3.0"],
    ]


def test_few_threads_are_enough(oarlock):
    script = oarlock.write(
        "train.py",
        """
        import oarlock
        with oarlock.checkpoint_dir() as folder:
            for index in range(200):
                (folder / str(index)).write_text("x")
        """,
    )
    limited = 'ulimit -s 1000000 -v 8000000 && exec oarlock run -n job "$0"'
    assert oarlock.spawn("bash", "-c", limited, script).wait().returncode == 0
    assert len(list(read_checkpoint(job_folder(oarlock)).iterdir())) == 200
