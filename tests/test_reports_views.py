"""Reports as `jobs metrics` and TensorBoard show them."""

import csv
import io
import math

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support.inside_the_loop import job_folder, reports_of, run_script, values_of

TWO_RANKS = """
    for index in range(8):
        oarlock.report(loss=8 - index + 100 * gang.rank, val={"top": {"one": index / 8}})
    oarlock.report(note='a, "b"\\nc', rank=7, sizes=[1, 2])
"""


def metrics(oarlock, *options, **expected):
    return oarlock.cli("jobs", "metrics", "job", *options, **expected)


def events_of(oarlock, task):
    return EventAccumulator(str(job_folder(oarlock) / "tensorboard" / task)).Reload()


def test_table_plots_each_metric_of_rank_zero_and_never_averages(oarlock):
    run_script(oarlock, TWO_RANKS, "-w", 2)
    assert [line.split() for line in metrics(oarlock).stdout.splitlines()] == [
        ["worker-0:"],
        ["METRIC", "REPORTS", "STEP", "LAST", "MIN", "MAX", "PLOT"],
        ["loss", "8", "8", "1", "1", "8", "█▇▆▅▄▃▂▁"],
        ["val/top/one", "8", "8", "0.875", "0", "0.875", "▁▂▃▄▅▆▇█"],
        ["note", "1", "9", "a,", '"b"', "c"],
        ["rank", "1", "9", "7", "7", "7", "▁"],
        ["sizes", "1", "9", "[1,2]"],
    ]
    assert " 108 " in metrics(oarlock, "--rank", 1).stdout
    assert metrics(oarlock, "--all").stdout.count("METRIC") == 2
    assert "worker-1" in metrics(oarlock, "--rank", 2, code=2).stderr
    metrics(oarlock, "--json", "--csv", code=2)


def test_plot_marks_numbers_that_are_not_finite(oarlock):
    run_script(
        oarlock, "for loss in '-1e308', 'nan', 'inf', '1e308': oarlock.report(loss=float(loss))"
    )
    assert "▁??█" in metrics(oarlock).stdout


def test_csv_has_a_row_for_each_report_and_a_column_for_each_metric(oarlock):
    run_script(oarlock, TWO_RANKS, "-w", 2)
    header, *rows = csv.reader(io.StringIO(metrics(oarlock, "--csv", "--all").stdout))
    assert header == [
        "task",
        "rank",
        "attempt",
        "step",
        "time",
        "loss",
        "val/top/one",
        "note",
        "values/rank",
        "sizes",
    ]
    untimed = [row[:4] + row[5:] for row in rows]
    assert len(untimed) == 18
    assert untimed[8] == ["worker-0", "0", "0", "9", "", "", 'a, "b"\nc', "7", "[1,2]"]
    assert untimed[10] == ["worker-1", "1", "0", "2", "107", "0.125", "", "", ""]


def test_first_task_that_reports_is_shown_when_rank_zero_is_silent(oarlock):
    run_script(oarlock, "if gang.rank: oarlock.report(own=gang.rank)", "-w", 3)
    assert values_of(oarlock, "own") == [1]


def test_job_with_no_reports_says_how_to_make_one(oarlock):
    run_script(oarlock, "pass")
    assert "oarlock.report()" in metrics(oarlock).stdout
    assert reports_of(oarlock) == []


def test_tensorboard_reads_scalars_histograms_and_nested_keys(oarlock):
    script = """
        oarlock.report(loss=0.5 + gang.rank, val={"top": {"one": 3}}, note="text", empty=[])
        oarlock.report(step=10, loss=float("nan"), same=[2, 2], spread=[1, [2, 7], float("nan")])
    """
    run_script(oarlock, script, "-w", 2)
    events = events_of(oarlock, "worker-1")
    first, second = events.Scalars("loss")
    assert (first.step, first.value, second.step) == (1, 1.5, 10)
    assert math.isnan(second.value)
    assert events.Scalars("val/top/one")[0].value == 3
    assert sorted(events.Tags()["histograms"]) == ["same", "spread"]
    spread = events.Histograms("spread")[0].histogram_value
    assert (spread.min, spread.max, spread.num, spread.sum, spread.sum_squares) == (1, 7, 3, 10, 54)
    assert (spread.bucket[0], sum(spread.bucket), spread.bucket[-1]) == (1, 3, 1)
    assert events_of(oarlock, "worker-0").Scalars("loss")[0].value == 0.5


def test_tensorboard_drops_what_a_restart_superseded(oarlock):
    script = """
        if not oarlock.load_checkpoint():
            oarlock.report(loss=1)
            oarlock.save_checkpoint(step=1)
            oarlock.report(loss=-2)
            oarlock.report(loss=-3)
            die()
        oarlock.report(loss=2)
    """
    run_script(oarlock, script)
    scalars = events_of(oarlock, "worker-0").Scalars("loss")
    assert [(scalar.step, scalar.value) for scalar in scalars] == [(1, 1), (2, 2)]
