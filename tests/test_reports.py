"""`report`, and the other small calls that a training loop makes."""

import sys
import time

import psutil
import pytest

from support.inside_the_loop import job_folder, reports_of, run_script, values_of, write_script
from support.programs import announce
from support.waiting import wait_until


def test_every_kind_of_value_is_kept(oarlock):
    before = time.time()
    run_script(
        oarlock,
        r"""
        import fractions, types
        import numpy as np
        import torch
        oarlock.report(
            whole=-2**63, real=0.1, truth=True, nothing=None, text='é "\n', huge=2**70,
            odd=[float("nan"), float("inf"), -float("inf")],
            nested={"list": [1, (2.5, "x"), {}], 3: []},
        )
        oarlock.report(
            {"not a name": np.float32(0.5), "twice": 1},
            twice=2, array=np.eye(2, dtype=int), flag=np.True_, long=np.longdouble(2),
            tensor=torch.ones((), requires_grad=True) / 4, half=torch.ones(2).bfloat16(),
            fraction=fractions.Fraction(1, 8), mapping=types.MappingProxyType({"a": 1}),
        )
        oarlock.report()
        """,
    )
    reports = reports_of(oarlock)
    # As text, since 1, 1.0 and True are equal.
    assert repr([report["values"] for report in reports]) == repr(
        [
            {"whole": -(2**63), "real": 0.1, "truth": True, "nothing": None, "text": 'é "\n'}
            | {"huge": str(2**70), "odd": ["NaN", "Infinity", "-Infinity"]}
            | {"nested": {"list": [1, [2.5, "x"], {}], "3": []}},
            {"not a name": 0.5, "twice": 2, "array": [[1, 0], [0, 1]], "flag": True, "long": 2.0}
            | {"tensor": 0.25, "half": [1.0, 1.0], "fraction": 0.125, "mapping": {"a": 1}},
            {},
        ]
    )
    assert all(before < report["time"] < time.time() for report in reports)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("object()", "TypeError: cannot report 'train/bad', of type object"),
        ("[1, b'bytes']", "TypeError: cannot report 'train/bad', of type bytes"),
        ("np.float32", "TypeError: cannot report 'train/bad', of type type"),
        ("np.ones(2, complex)", "TypeError: cannot report 'train/bad', of type complex"),
        ("np.empty(1_000_001)", "ValueError: cannot report 'train/bad'"),
        ("loop", "ValueError: cannot report 'train/bad': it is nested more than 32 deep"),
        ("'x' * 2**24", "ValueError: cannot report 'train'"),
    ],
    ids=["object", "bytes", "class", "complex", "long-array", "loop", "long-text"],
)
def test_value_that_cannot_be_reported_is_named_and_nothing_is_half_kept(oarlock, value, words):
    result = run_script(
        oarlock,
        f"""
        {"import numpy as np" if "np." in value else ""}
        loop = []
        loop.append(loop)
        print(error_of(oarlock.report, loss=1, train={{"bad": {value}}}))
        oarlock.report(loss=2)
        """,
    )
    assert words in result.stdout
    assert values_of(oarlock, "loss") == [2]


def test_bare_number_is_refused_with_an_example(oarlock):
    assert "such as loss=0.5" in run_script(oarlock, "oarlock.report(0.5)", code=1).stderr


def test_each_report_has_its_rank_attempt_and_step(oarlock):
    script = """
        oarlock.report(own=gang.rank)
        oarlock.report(own=gang.rank, step=50)
        oarlock.report(own=gang.rank)
    """
    run_script(oarlock, script, "-w", 2)
    assert [
        (report["task"], report["rank"], report["attempt"], report["step"], report["values"]["own"])
        for report in reports_of(oarlock, "--all")
    ] == [(f"worker-{rank}", rank, 0, step, rank) for rank in (0, 1) for step in (1, 50, 3)]


def test_rank_zero_reports_ten_thousand_times_without_waiting_for_its_peer(oarlock):
    script = """
        if gang.rank == 0:
            for index in range(10_000):
                oarlock.report(index=index, padding="x" * 100)
            gang.announce("reported")
        gang.wait_for("reported")
    """
    run_script(oarlock, script, "-w", 2)
    assert values_of(oarlock, "index", "--all") == list(range(10_000))


def test_report_larger_than_the_ring_keeps_its_place(oarlock):
    run_script(oarlock, "for size in 1, 2**20, 2: oarlock.report(text='x' * size)")
    assert [len(text) for text in values_of(oarlock, "text")] == [1, 2**20, 2]


@pytest.mark.parametrize("crash", ["die()", "os._exit(3)", "raise ValueError"])
def test_reports_made_before_a_crash_are_all_kept(oarlock, crash):
    script = f"""
        for index in range(3000):
            oarlock.report(index=index)
        {crash}
    """
    assert run_script(oarlock, script, code=None).returncode != 0
    assert values_of(oarlock, "index") == list(range(3000))


def test_reports_can_be_read_while_the_job_runs(oarlock):
    script = write_script(oarlock, "oarlock.report(loss=1); print('sent'); gang.wait_for('read')")
    job = oarlock.start("-n", "job", script)
    job.wait_for("sent")
    wait_until(lambda: values_of(oarlock, "loss") == [1], "the report")
    announce(oarlock, "read")
    assert job.wait().returncode == 0


def test_record_cut_short_hides_only_itself(oarlock):
    run_script(oarlock, "for index in range(3): oarlock.report(index=index)")
    (log,) = job_folder(oarlock).glob("reports/*/*")
    log.write_bytes(log.read_bytes()[:-3])
    assert values_of(oarlock, "index") == [0, 1]


def test_threads_and_forked_children_report_for_their_task(oarlock):
    run_script(
        oarlock,
        """
        import multiprocessing, threading

        def work(name):
            for index in range(500):
                oarlock.report(name=name, index=index)

        work("before")
        fork = multiprocessing.get_context("fork")
        helpers = [fork.Process(target=work, args=[f"child-{n}"]) for n in range(2)]
        helpers += [threading.Thread(target=work, args=[f"thread-{n}"]) for n in range(2)]
        for helper in helpers:
            helper.start()
        work("after")
        for helper in helpers:
            helper.join()
        """,
    )
    reports = reports_of(oarlock)
    assert [report["step"] for report in reports] == list(range(1, 3001))
    values = [report["values"] for report in reports]
    for name in "before", "after", "child-0", "child-1", "thread-0", "thread-1":
        assert [one["index"] for one in values if one["name"] == name] == list(range(500))


def test_restart_supersedes_what_came_after_its_checkpoint(oarlock):
    result = run_script(
        oarlock,
        """
        state = oarlock.load_checkpoint()
        for epoch in range(state["epoch"] + 1 if state else 1, 8):
            oarlock.report(epoch=epoch)
            if epoch % 2 == 0:
                oarlock.save_checkpoint(epoch=epoch)
            if (gang.attempt, epoch) in [(0, 3), (1, 5)]:
                die()
        """,
    )
    assert result.stderr.count("recovered in ") == 2
    assert values_of(oarlock, "epoch") == [1, 2, 3, 4, 5, 6, 7]
    reports = reports_of(oarlock, "--superseded")
    assert all(report["step"] == report["values"]["epoch"] for report in reports)
    assert [(one["attempt"], one["step"]) for one in reports if one["superseded"]] == [
        (0, 3),
        (1, 5),
    ]


def test_restart_from_the_top_supersedes_everything(oarlock):
    script = """
        for _ in range(3 - gang.attempt):
            oarlock.report(attempt=gang.attempt)
        sys.exit(1 - gang.attempt)
    """
    run_script(oarlock, script, "--max-restarts", 1)
    assert values_of(oarlock, "attempt") == [1, 1]
    assert values_of(oarlock, "attempt", "--superseded") == [0, 0, 0, 1, 1]


def test_restart_that_reports_nothing_supersedes_nothing(oarlock):
    script = "if gang.attempt == 0: oarlock.report(loss=1); die()"
    run_script(oarlock, script, "--max-restarts", 1)
    assert values_of(oarlock, "loss") == [1]


def test_every_task_knows_who_it_is(oarlock):
    result = run_script(
        oarlock,
        """
        print(oarlock.in_job(), oarlock.role(), oarlock.role_index(),
              oarlock.world_rank(), oarlock.local_rank(), oarlock.world_size())
        gang.announce(gang.task)
        gang.wait_for("ps-0")
        """,
        *("--role", "chief=1", "-w", 2, "-p", 1, "--role", "evaluator=1"),
    )
    assert sorted(result.stdout.splitlines()) == [
        "[chief-0] True chief 0 0 0 3",
        "[evaluator-0] True evaluator 0 -1 -1 3",
        "[ps-0] True ps 0 -1 -1 3",
        "[worker-0] True worker 0 1 1 3",
        "[worker-1] True worker 1 2 2 3",
    ]


def test_evaluator_is_told_when_training_is_over_and_sees_the_last_save(oarlock):
    result = run_script(
        oarlock,
        """
        print(oarlock.should_stop())
        if oarlock.role() == "evaluator":
            gang.announce("watching")
            while not oarlock.should_stop():
                time.sleep(0.005)
            oarlock.report(scored=oarlock.load_checkpoint()["step"])
        else:
            gang.wait_for("watching")
            for step in range(3):
                oarlock.save_checkpoint(step=step, weights=bytes(2**24))
        """,
        *("-w", 1, "--role", "evaluator=1"),
    )
    assert result.lines("evaluator-0") == result.lines("worker-0") == ["False"]
    (report,) = reports_of(oarlock, "--task", "evaluator-0")
    assert (report["rank"], report["values"]) == (None, {"scored": 2})


def test_calls_outside_a_job_say_how_to_start_one(oarlock):
    calls = [
        "report",
        "world_rank",
        "local_rank",
        "world_size",
        "role",
        "role_index",
        "should_stop",
        "save_checkpoint",
        "save_checkpoint_shard",
        "load_checkpoint",
        "load_checkpoint_shard",
        "load_checkpoint_dir",
        "wait_for_checkpoint",
    ]
    script = f"""
        assert not oarlock.in_job()
        for name in {calls}:
            print(error_of(getattr(oarlock, name)))
        print(error_of(oarlock.checkpoint_dir().__enter__))
    """
    errors = oarlock.spawn(sys.executable, write_script(oarlock, script)).wait().stdout.splitlines()
    assert len(errors) == len(calls) + 1
    assert all(error.startswith("RuntimeError") and "`oarlock run`" in error for error in errors)


@pytest.mark.slow
def test_memory_does_not_grow_over_a_million_reports(oarlock):
    script = """
        for stage, count in ("early", 100_000), ("late", 1_000_000):
            for index in range(count):
                oarlock.report(loss=index / 7, accuracy=0.5)
            # The answer comes from the controller, behind every report.
            oarlock.wait_for_checkpoint()
            print(stage)
            gang.wait_for(stage)
    """
    job = oarlock.start("-n", "job", write_script(oarlock, script))
    memory = []
    for stage in "early", "late":
        job.wait_for(stage)
        controller = psutil.Process(job.process.pid)
        processes = [controller, *controller.children(recursive=True)]
        memory.append(sum(process.memory_info().rss for process in processes))
        announce(oarlock, stage)
    assert job.wait().returncode == 0
    # The queues fill to varying depths; a leak of 16 bytes a report would show above that.
    assert memory[1] - memory[0] < 16_000_000
    assert " 1100000 " in oarlock.cli("jobs", "metrics", "job").stdout
