"""What the frameworks' callbacks must get right besides the differential test's programs."""

import re

import pytest

from support.inside_the_loop import checkpoints_of, run_script

ONCE = """
    def die_once(name):
        if not os.path.exists(name):
            oarlock.wait_for_checkpoint()
            os.mkdir(name)
            die()
"""
KERAS = """
    import keras, numpy as np
    from oarlock.keras import OarlockCallback
"""


def test_lightning_scores_resumes_any_hyperparameters_and_ends_with_averaged_weights(oarlock):
    script = """
    import pathlib
    import lightning as L, torch
    from torch.utils.data import DataLoader
    from oarlock.lightning import OarlockCallback, last_checkpoint

    class Line(L.LightningModule):
        "The weight equals the step."

        def __init__(self, folder):
            super().__init__()
            self.save_hyperparameters()
            self.weight = torch.nn.Parameter(torch.zeros(()))

        def training_step(self, batch):
            assert batch.item() == self.global_step
            if self.global_step == 27:
                die_once("training")
            return -self.weight

        def validation_step(self, batch):
            self.log("val_loss", torch.tensor(abs(self.global_step - 19.0)), batch_size=1)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=1.0)

    model = Line(pathlib.Path("data"))
    torch.manual_seed(0)
    last_checkpoint()
    assert torch.rand(()) == torch.rand((), generator=torch.Generator().manual_seed(0))
    averaging = L.pytorch.callbacks.EMAWeightAveraging(decay=0.5)
    callbacks = [averaging, OarlockCallback(save_every_n_steps=2)]
    trainer = L.Trainer(max_epochs=1, val_check_interval=8, callbacks=callbacks, logger=False,
                        enable_progress_bar=False, enable_model_summary=False)
    trainer.fit(model, DataLoader(range(40)), DataLoader(range(2)), ckpt_path=last_checkpoint())
    print(round(model.weight.item(), 3))
    die_once("testing")
    print(error_of(trainer.fit, model, DataLoader(range(40))))
    """
    result = run_script(oarlock, ONCE + script, "--keep-best", "val_loss:min")
    before, after, second_fit = result.lines("worker-0")
    assert before == after == "39.0"
    assert "oarlock.stage" in second_fit
    kept = [(one["step"], one["scores"]["val_loss"]) for one in checkpoints_of(oarlock)]
    assert kept == [(16, 3), (40, 21)]


@pytest.mark.slow
def test_transformers_on_more_ranks_takes_the_rows_that_are_left_in_fewer_steps(oarlock):
    script = """
        import torch
        from transformers import Trainer, TrainingArguments
        from oarlock.transformers import OarlockCallback, last_checkpoint

        class Model(torch.nn.Linear):
            def forward(self, x):
                if (oarlock.world_size(), trainer.state.global_step) == (1, 12):
                    sys.exit()
                print("row", int(x))
                return {"loss": super().forward(x).sum()}

        arguments = TrainingArguments(
            num_train_epochs=2, per_device_train_batch_size=1, save_steps=4, use_cpu=True
        )
        rows = [{"x": torch.tensor([float(row)])} for row in range(20)]
        trainer = Trainer(Model(1, 1), arguments, train_dataset=rows, callbacks=[OarlockCallback()])
        print("steps", trainer.train(resume_from_checkpoint=last_checkpoint()).global_step)
    """
    printed = "".join(run_script(oarlock, script, "--resume", "-w", n).stdout for n in (1, 2))
    assert sorted(map(int, re.findall(r"row (\d+)", printed))) == sorted([*range(20)] * 2)
    assert re.findall(r"steps (\d+)", printed) == ["26", "26"]


@pytest.mark.slow
def test_keras_keeps_every_optimizer(oarlock):
    script = """
    import tensorflow as tf

    class Pair(keras.Model):
        def __init__(self):
            super().__init__()
            self.maker = self.add_weight(shape=(), initializer="zeros")
            self.critic = self.add_weight(shape=(), initializer="ones")
            self.of_each = [keras.optimizers.Adam(0.1), keras.optimizers.Adam(0.2)]
            self.built = True

        def train_step(self, rows):
            for weight, optimizer in zip([self.maker, self.critic], self.of_each):
                with tf.GradientTape() as tape:
                    loss = tf.square(self.maker * self.critic - tf.reduce_mean(rows))
                optimizer.apply(tape.gradient(loss, [weight]), [weight])
            return {"loss": loss}

    def train(name, callbacks, **options):
        model = Pair()
        model.compile(**options)
        rows = np.full((4, 1), 9, "float32")
        with oarlock.stage(name):
            model.fit(rows, batch_size=1, epochs=4, verbose=0, callbacks=callbacks)
        return [int(one.iterations.numpy()) for one in model.of_each], float(model.maker.numpy())

    def faults(name):
        return keras.callbacks.LambdaCallback(lambda epoch, _: epoch == 2 and die_once(name))

    ends = [train("default", [faults("a"), OarlockCallback()])]
    ends.append(train("none", [faults("b"), OarlockCallback()], optimizer=None))
    print(*ends, train("unbroken", []), sep=os.linesep)
    """
    lines = run_script(oarlock, ONCE + KERAS + script).lines("worker-0")
    assert lines == [lines[-1]] * 3
    assert lines[-1].startswith("([16, 16]")


@pytest.mark.slow
def test_keras_ranks_that_would_train_apart_are_refused(oarlock):
    script = """
    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(np.ones((4, 1)), np.ones((4, 1)), callbacks=[OarlockCallback()])
    """
    result = run_script(oarlock, KERAS + script, "-w", 2, code=1)
    assert "trains on 1 of the job's 2 ranks" in result.stderr


def test_accelerate_refuses_to_save_behind_a_prefetcher(oarlock):
    script = """
        import itertools
        import accelerate, torch
        import oarlock.accelerate

        accelerator = accelerate.Accelerator(cpu=True)
        loader = torch.utils.data.DataLoader(torch.ones(8, 1))
        model, loader = accelerator.prepare(torch.nn.Linear(1, 1), loader)
        for _ in oarlock.accelerate.epochs(accelerator, 1, save_every_n_steps=4):
            for batch, _ahead in itertools.pairwise(loader):
                accelerator.backward(model(batch).sum())
    """
    assert "loop over the prepared loader itself" in run_script(oarlock, script, code=1).stderr
