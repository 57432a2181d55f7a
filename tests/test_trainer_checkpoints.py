"""What a Trainer's run starts from, and which of its checkpoints remain."""

import fractions
import math

import pytest

import oarlock as sgd
from support.in_task import die, restarts
from support.owner import Recorder

LOSSES = [5, 1, math.nan, 2, 4, 3]


def saving_losses():
    def train():
        for epoch, loss in enumerate(LOSSES):
            sgd.save_checkpoint(epoch=epoch, loss=loss)

    return train


def epochs_on_disk(trainer):
    paths = trainer.latest_checkpoint_dir.glob("checkpoint_*")
    return sorted(sgd.read_checkpoint(path)["epoch"] for path in paths)


def test_late_save_is_on_disk_when_the_run_ends(owner):
    def train():
        for step in range(10):
            sgd.report(step=step)
        sgd.save_checkpoint(step=step)

    trainer = owner.trainer(1)
    trainer.run(train)
    assert sgd.read_checkpoint(trainer.latest_checkpoint_path) == {"step": 9}
    assert trainer.best_checkpoint_path == trainer.latest_checkpoint_path


@pytest.mark.parametrize("given", ["latest_checkpoint", "latest_checkpoint_path", "name"])
def test_resume(owner, given):
    def train(config):
        state = sgd.load_checkpoint()
        for step in range(state["iter"] + 1 if state else 0, config["max_iter"]):
            sgd.save_checkpoint(iter=step)
            sgd.report(step=step)

    trainer, recorder = owner.trainer(1), Recorder()
    trainer.run(train, {"max_iter": 5})
    assert trainer.latest_checkpoint == {"iter": 4}
    trainer.run(train, {"max_iter": 10}, [recorder], checkpoint=getattr(trainer, given))
    assert recorder.values("step") == [[5], [6], [7], [8], [9]]
    assert trainer.latest_checkpoint == {"iter": 9}


def test_death_before_the_first_save_keeps_the_given_checkpoint_and_no_earlier_one(owner):
    def train():
        return sgd.load_checkpoint() if restarts() else die()

    trainer = owner.trainer(1)
    trainer.run(saving_losses())
    assert trainer.run(train) == [None]
    assert trainer.latest_checkpoint is None
    given = {"share": fractions.Fraction(1, 3), "moments": {0: (1, 2)}}
    assert trainer.run(train, checkpoint=given) == [given]
    assert trainer.latest_checkpoint == given


@pytest.mark.parametrize(
    ("strategy", "kept", "best"),
    [
        (None, [0, 1, 2, 3, 4, 5], 5),
        (sgd.CheckpointStrategy(2), [4, 5], 5),
        (sgd.CheckpointStrategy(None, "loss", "min"), [0, 1, 2, 3, 4, 5], 1),
        (sgd.CheckpointStrategy(2, "loss", "min"), [1, 3, 5], 1),
        (sgd.CheckpointStrategy(1, "loss", "max"), [0, 5], 0),
    ],
)
def test_strategy_keeps_the_best_and_the_newest(owner, strategy, kept, best):
    trainer = owner.trainer()
    trainer.run(saving_losses(), checkpoint_strategy=strategy)
    assert epochs_on_disk(trainer) == kept
    assert sgd.read_checkpoint(trainer.best_checkpoint_path)["epoch"] == best
    assert trainer.latest_checkpoint["epoch"] == 5


def test_keeping_none_leaves_the_state_only_in_memory(owner):
    trainer = owner.trainer()
    trainer.run(saving_losses(), checkpoint_strategy=sgd.CheckpointStrategy(0))
    assert epochs_on_disk(trainer) == []
    assert trainer.latest_checkpoint == {"epoch": 5, "loss": 3}
    assert trainer.latest_checkpoint_path is trainer.best_checkpoint_path is None


def test_keeping_none_spares_the_checkpoint_that_was_given(owner):
    trainer = owner.trainer(1)
    trainer.run(saving_losses())
    given = trainer.latest_checkpoint_path
    trainer.run(lambda: None, checkpoint=given, checkpoint_strategy=sgd.CheckpointStrategy(0))
    assert sgd.read_checkpoint(given) == trainer.latest_checkpoint == {"epoch": 5, "loss": 3}


def test_job_option_sets_the_retention_of_every_run(owner):
    trainer = owner.trainer(1, keep=3)
    trainer.run(saving_losses())
    assert epochs_on_disk(trainer) == [3, 4, 5]


def test_runs_have_numbered_folders_even_when_trainers_share_a_logdir(owner, oarlock):
    first, second = owner.trainer(1, logdir="logs"), owner.trainer(1, logdir="logs")
    for trainer in first, first, second:
        trainer.run(saving_losses())
    assert sorted(path.name for path in first.logdir.iterdir()) == ["run_001", "run_002", "run_003"]
    assert second.latest_checkpoint_path.is_relative_to(oarlock.cwd / "logs" / "run_003")


def test_missing_checkpoint_is_refused_at_the_call(owner):
    with pytest.raises(ValueError, match="no checkpoint at nowhere"):
        owner.trainer(1).run(lambda: None, checkpoint="nowhere")
