"""Reports as callbacks and iterators get them, and ranks whose calls do not match."""

import json
import math
import os
import time
from pathlib import Path

import pytest
from tensorboard.compat.proto.event_pb2 import Event

import oarlock as sgd
from support.in_task import announce, sleep, wait_for
from support.owner import Recorder
from support.processes import is_alive


def reporting(count):
    def train():
        for index in range(count):
            sgd.report(index=index, rank=sgd.world_rank())
        return 1

    return train


def test_callbacks_get_each_round_in_order(owner):
    trainer, recorder = owner.trainer(), Recorder()
    assert trainer.run(reporting(3), callbacks=[recorder]) == [1, 1]
    assert recorder.values("index") == [[0, 0], [1, 1], [2, 2]]
    assert recorder.values("rank") == [[0, 1]] * 3
    assert Path(recorder.logdir) == trainer.latest_run_dir == trainer.logdir / "run_001"
    assert recorder.error is False


def test_iterator_yields_each_round_and_then_has_the_results(owner):
    iterator = owner.trainer().run_iterator(reporting(3))
    assert [report["index"] for report in next(iterator)] == [0, 0]
    assert not iterator.is_finished()
    assert iterator.get_final_results() is None
    assert [[report["index"] for report in reports] for reports in iterator] == [[1, 1], [2, 2]]
    assert iterator.is_finished()
    assert iterator.get_final_results() == [1, 1]
    assert list(iterator) == []


def test_forcing_the_results_skips_the_rounds(owner):
    iterator = owner.trainer().run_iterator(reporting(3))
    assert iterator.get_final_results(force=True) == [1, 1]
    assert iterator.is_finished()


def test_next_run_stops_an_iterator_that_was_left(owner):
    def train():
        sgd.report(pid=os.getpid())
        sleep()

    trainer = owner.trainer()
    pids = [report["pid"] for report in next(trainer.run_iterator(train))]
    assert trainer.run(lambda: sgd.world_rank()) == [0, 1]
    assert not any(map(is_alive, pids))


def test_stop_iteration_in_a_worker_does_not_pass_for_the_end(owner):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(owner.trainer().run_iterator(lambda: next(iter([]))))


def test_automatic_metrics(owner, monkeypatch):
    trainer = owner.trainer()
    before = int(time.time())
    first, second = (reports[0] for reports in trainer.run_iterator(reporting(2)))
    assert set(first) == {"index", "rank", "_timestamp", "_time_this_iter_s", "_training_iteration"}
    assert (first["_training_iteration"], second["_training_iteration"]) == (1, 2)
    assert type(first["_timestamp"]) is int
    assert before <= first["_timestamp"] <= time.time()

    monkeypatch.setenv("SGD_RESULT_ENABLE_DETAILED_AUTOFILLED_METRICS", "1")
    (reports,) = trainer.run_iterator(lambda: sgd.report(pid=os.getpid()))
    assert {"_date", "_hostname", "_node_ip", "_time_total_s"} < set(reports[0])
    assert all(report["_pid"] == report["pid"] for report in reports)


def test_ten_thousand_rounds_all_arrive(owner):
    rounds = owner.trainer().run_iterator(reporting(10_000))
    assert [reports[1]["index"] for reports in rounds] == list(range(10_000))


def test_json_log(owner):
    loggers = {
        (0,): sgd.JsonLoggerCallback(),
        (0, 1, 2, 3): sgd.JsonLoggerCallback(filename="all.json", workers_to_log=None),
        (0, 1): sgd.JsonLoggerCallback("elsewhere", workers_to_log=[0, 1]),
    }
    trainer = owner.trainer(4)
    trainer.run(reporting(5), callbacks=loggers.values())
    assert loggers[0,].log_path == trainer.latest_run_dir / "results.json"
    for ranks, logger in loggers.items():
        rounds = json.loads(logger.log_path.read_text())
        assert len(rounds) == 5
        for index, reports in enumerate(rounds):
            assert tuple(report["rank"] for report in reports) == ranks
            assert {(r["index"], r["_training_iteration"]) for r in reports} == {(index, index + 1)}


def read_events(path):
    """TensorBoard's own reader would import TensorFlow."""
    with path.open("rb") as file:
        while header := file.read(12):
            yield Event.FromString(file.read(int.from_bytes(header[:8], "little") + 4)[:-4])


def test_tensorboard_log(owner):
    def train():
        sgd.report(reward=4, broken=math.nan)
        sgd.report(reward=5)
        sgd.report(reward=6, score=[1, 2, 3], hello={"world": 1})

    owner.trainer(4).run(train, callbacks=[sgd.TBXLoggerCallback("events")])
    (file,) = Path("events").iterdir()
    points = {}
    for event in read_events(file):
        for value in event.summary.value:
            point = value.histo.num if value.HasField("histo") else value.simple_value
            points.setdefault((value.tag, value.WhichOneof("value")), []).append(
                (event.step, point)
            )
    del points["ray/sgd/_time_this_iter_s", "simple_value"]
    assert points == {
        ("ray/sgd/reward", "simple_value"): [(1, 4), (2, 5), (3, 6)],
        ("ray/sgd/score", "histo"): [(3, 3)],
        ("ray/sgd/hello/world", "simple_value"): [(3, 1)],
    }


def test_slow_rank_is_waited_for_and_holds_nobody_up(owner):
    def train():
        if sgd.world_rank() == 0:
            wait_for("other-is-done")
        for index in range(2):
            sgd.save_checkpoint(epoch=index)
            time.sleep(0.2 if sgd.world_rank() == 0 else 0)
            sgd.report(index=index)
        announce("other-is-done")

    trainer, recorder = owner.trainer(), Recorder()
    trainer.run(train, callbacks=[recorder])
    assert recorder.values("index") == [[0, 0], [1, 1]]
    assert trainer.latest_checkpoint == {"epoch": 1}


@pytest.mark.slow
def test_rank_that_sleeps_five_seconds_after_each_call_is_in_every_round(owner):
    def train():
        pause = 5 if sgd.world_rank() == 0 else 0
        for index in range(2):
            sgd.save_checkpoint(epoch=index)
            time.sleep(pause)
            sgd.report(index=index)
            time.sleep(pause)

    trainer, recorder = owner.trainer(), Recorder()
    trainer.run(train, callbacks=[recorder])
    assert recorder.values("index") == [[0, 0], [1, 1]]
    assert trainer.latest_checkpoint == {"epoch": 1}


def test_missing_report(owner):
    def train():
        for _ in range(1 + sgd.world_rank()):
            sgd.report(loss=1)

    with pytest.raises(RuntimeError, match=r"rank 0 made 1 call .* rank 1 .*lockstep=False"):
        owner.trainer().run(train)


def test_missing_save(owner):
    def train():
        for epoch in range(2):
            if (sgd.world_rank(), epoch) != (0, 1):
                sgd.save_checkpoint(epoch=epoch)
            sgd.report(index=epoch)

    trainer, recorder = owner.trainer(), Recorder()
    with pytest.raises(RuntimeError, match="calls do not match"):
        trainer.run(train, callbacks=[recorder])
    assert recorder.values("index") == [[0, 0]]
    assert recorder.error is True
    assert trainer.latest_checkpoint == {"epoch": 0}


def test_different_calls(owner):
    def train():
        if sgd.world_rank() == 0:
            sgd.save_checkpoint(epoch=0)
        else:
            sgd.report(index=0)

    with pytest.raises(RuntimeError, match="calls do not match"):
        owner.trainer().run(train)


def test_exception_wins_over_a_mismatch(owner):
    def train():
        sgd.report(index=0)
        if sgd.world_rank() == 0:
            return announce("returning")
        wait_for("returning")
        sgd.report(index=1)
        raise KeyError("the real trouble")

    with pytest.raises(KeyError, match="the real trouble"):
        owner.trainer().run(train)


def test_rank_0_may_save_alone(owner):
    def train():
        for epoch in range(3):
            sgd.report(epoch=epoch)
            if sgd.world_rank() == 0:
                sgd.save_checkpoint(epoch=epoch)

    trainer = owner.trainer()
    assert len(list(trainer.run_iterator(train))) == 3
    assert trainer.latest_checkpoint == {"epoch": 2}


def test_rank_that_never_calls_is_left_out(owner):
    def train():
        if sgd.world_rank() == 1:
            sgd.report(index=0)
            sgd.report(index=1)

    assert [reports.ranks for reports in owner.trainer().run_iterator(train)] == [[1], [1]]


def test_without_lockstep_each_report_comes_alone(owner):
    def train():
        for index in range(1 + sgd.world_rank()):
            sgd.report(index=index)

    recorder, logger = Recorder(), sgd.JsonLoggerCallback(workers_to_log=1)
    owner.trainer().run(train, callbacks=[recorder, logger], lockstep=False)
    delivered = sorted((*reports.ranks, reports[0]["index"]) for reports in recorder.rounds)
    assert delivered == [(0, 0), (1, 0), (1, 1)]
    assert [reports[0]["index"] for reports in json.loads(logger.log_path.read_text())] == [0, 1]


def test_exception_in_a_callback_stops_the_run_and_is_raised(owner):
    class Failing(sgd.SGDCallback):
        def handle_result(self, results):
            raise ZeroDivisionError("in the callback")

    def train():
        sgd.report(pid=os.getpid())
        sleep()

    trainer, recorder = owner.trainer(), Recorder()
    with pytest.raises(ZeroDivisionError, match="in the callback"):
        trainer.run(train, callbacks=[recorder, Failing()])
    assert recorder.error is True
    assert not any(map(is_alive, recorder.values("pid")[0]))
    assert trainer.run(reporting(1)) == [1, 1]


def test_callback_that_cannot_start_launches_nothing(owner):
    class Failing(sgd.SGDCallback):
        def start_training(self, logdir):
            raise PermissionError(logdir)

    trainer = owner.trainer()
    with pytest.raises(PermissionError):
        trainer.run(lambda: announce("launched"), callbacks=[Failing()])
    assert trainer.run(lambda: os.path.exists("launched")) == [False, False]
