"""`--keep` and `--keep-best`."""

import pytest

from support.inside_the_loop import COUNT, checkpoints_of, job_folder, run_script

SCORED = """
    for loss in sys.argv[1:]:
        if loss != "none":
            oarlock.report(val={"loss": float(loss)})
        oarlock.save_checkpoint(weights=b"")
"""


def kept(oarlock):
    numbers = [checkpoint["number"] for checkpoint in checkpoints_of(oarlock, "--verify")]
    assert len(list((job_folder(oarlock) / "checkpoints").iterdir())) == len(numbers)
    return numbers


@pytest.mark.parametrize(
    ("options", "numbers"),
    [([], range(1, 12)), (["--keep", "all"], range(1, 12)), (["--keep", 2], [10, 11])],
    ids=["default", "all", "two"],
)
def test_newest_are_kept_in_the_order_of_their_commits(oarlock, options, numbers):
    run_script(oarlock, COUNT, *options, arguments=[11])
    assert kept(oarlock) == list(numbers)


@pytest.mark.parametrize(
    ("options", "losses", "numbers"),
    [
        ("--keep-best val/loss:min", "3 1 2 4", [2, 4]),
        ("--keep-best val/loss:max:2", "3 1 4 2 0", [1, 3, 5]),
        ("--keep-best val/loss:min --keep 2", "1 2 3 4 5", [1, 4, 5]),
        ("--keep-best val/loss:min", "3 nan 1 none nan 2", [3, 6]),
        ("--keep-best val/loss:max", "0 nan 1 none nan 0", [3, 6]),
        ("--keep-best val/loss:min", "1 1 2", [2, 3]),
    ],
    ids=["min", "max-two", "with-keep", "nan-min", "nan-max", "tie"],
)
def test_best_and_newest_are_kept(oarlock, options, losses, numbers):
    run_script(oarlock, SCORED, *options.split(), arguments=losses.split())
    assert kept(oarlock) == numbers


def test_saved_number_wins_over_a_reported_one(oarlock):
    script = """
        for saved in 2, 1, 3, 4:
            oarlock.report(loss=-saved)
            oarlock.save_checkpoint(loss=saved)
    """
    run_script(oarlock, script, "--keep-best", "loss:min")
    assert kept(oarlock) == [2, 4]


def test_loop_that_saves_and_then_reports_is_told_what_to_add_and_loses_nothing(oarlock):
    script = """
        for loss in sys.argv[1:]:
            oarlock.save_checkpoint(weights=b"")
            oarlock.report(loss=float(loss))
    """
    options = "--keep-best", "loss:min", "--resume"
    result = run_script(oarlock, script, *options, arguments=[5, 2, 4, 3, 1])
    assert "save_checkpoint(loss=..., ...)" in result.stderr
    assert kept(oarlock) == [1, 2, 3, 4, 5]
    run_script(oarlock, script, *options, arguments=[7, 8, 9])
    assert kept(oarlock) == [1, 2, 3, 4, 5, 6, 7, 8]


def test_reported_score_is_the_mean_over_the_ranks_that_reported_it(oarlock):
    script = """
        for step, losses in enumerate([(1, 9), (4, 2), (3, 5), (9, 9)]):
            oarlock.report({"loss": losses[gang.rank]} if gang.rank < 2 else {"idle": 1})
            oarlock.save_checkpoint(step=10 * step)
            oarlock.wait_for_checkpoint()
    """
    run_script(oarlock, script, "-w", 3, "--keep-best", "loss:min")
    listed = [(one["step"], one["scores"]["loss"]) for one in checkpoints_of(oarlock)]
    assert listed == [(10, 3), (30, 9)]


def test_misspelt_metric_warns_once_and_costs_no_checkpoint(oarlock):
    result = run_script(oarlock, SCORED, "--keep-best", "los:min", arguments=[1, 2, 3])
    assert result.stderr.count("no number named 'los'") == 1
    assert kept(oarlock) == [1, 2, 3]


def test_best_is_remembered_across_a_resume(oarlock):
    options = "--keep-best", "val/loss:min", "--resume"
    run_script(oarlock, SCORED, *options, arguments=[1, 2])
    run_script(oarlock, SCORED, *options, arguments=[3, 4])
    assert kept(oarlock) == [1, 4]


def test_checkpoint_that_an_attempt_starts_from_waits_for_a_slow_rank(oarlock):
    run_script(oarlock, COUNT, arguments=[1])
    script = """
        if gang.rank == 0:
            for step in 2, 3, 4:
                oarlock.save_checkpoint(step=step)
                oarlock.wait_for_checkpoint()
            gang.announce("saved")
        else:
            gang.wait_for("saved")
            print(oarlock.load_checkpoint()["step"])
    """
    assert run_script(oarlock, script, "-w", 2, "--keep", 1, "--resume").lines("worker-1") == ["1"]
    assert kept(oarlock) == [4]


@pytest.mark.parametrize("option", ["--keep=0", "--keep-best=loss", "--keep-best=loss:min:0"])
def test_senseless_policy_is_refused(oarlock, option):
    assert option.partition("=")[0] in run_script(oarlock, "pass", option, code=2).stderr
