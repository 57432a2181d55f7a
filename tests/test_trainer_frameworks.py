"""Real PyTorch and Keras programs under a Trainer."""

import re
import sys

import pytest

import oarlock as sgd
from support.in_task import die, restarts
from support.launcher import EXAMPLES
from support.owner import Recorder


def test_data_parallel_training(owner, oarlock):
    def train(config):
        import torch
        from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

        def batches(size):
            inputs = torch.linspace(0, 1, size).unsqueeze(1)
            rows = TensorDataset(inputs, 2 * inputs + 5)
            return DataLoader(rows, batch_size=4, sampler=DistributedSampler(rows))

        device = torch.device(f"cuda:{sgd.local_rank()}" if torch.cuda.is_available() else "cpu")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1).to(device))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        error, losses = torch.nn.MSELoss(), []
        for _ in range(config.pop("epochs")):
            for inputs, labels in batches(160):
                optimizer.zero_grad()
                error(model(inputs), labels).backward()
                optimizer.step()
            with torch.no_grad():
                losses.append(sum(error(model(x), y).item() for x, y in batches(40)))
            sgd.report(loss=losses[-1])
        # With the model still alive, as programs often have it.
        torch.distributed.destroy_process_group()
        return losses, model.module.weight.item()

    trainer, recorder = owner.trainer(backend="torch"), Recorder()
    (losses, weight), (other_losses, other_weight) = trainer.run(train, {"epochs": 3}, [recorder])
    assert recorder.values("loss") == [
        list(pair) for pair in zip(losses, other_losses, strict=True)
    ]
    assert len(losses) == 3
    assert losses[-1] < losses[0]
    assert other_losses[-1] < other_losses[0]
    assert weight == other_weight
    assert "torch._dynamo" in oarlock.describe(trainer.name)["start_reason"]


def test_one_worker_has_a_process_group(owner):
    def train():
        import torch.distributed as dist

        return dist.get_backend(), dist.get_world_size()

    trainer = owner.trainer(1, backend=sgd.TorchConfig(backend="gloo", timeout_s=60))
    assert trainer.run(train) == [("gloo", 1)]


@pytest.mark.parametrize(
    ("arguments", "shared"), [({}, True), ({"collectives": "gloo"}, False)], ids=["default", "gloo"]
)
def test_shared_memory_is_the_default_on_cpu(owner, arguments, shared):
    def train():
        import torch.distributed as dist

        with open("/proc/self/maps") as maps:
            return dist.get_backend(), "oarlock-collective" in maps.read()

    assert owner.trainer(backend="torch", **arguments).run(train) == [("gloo", shared)] * 2


def test_group_is_formed_afresh_whatever_ended_the_last_one(owner, oarlock):
    def train(config):
        import torch

        if sgd.world_rank() == 1 and restarts() == 0:
            config["trouble"]()
        total = torch.ones(())
        torch.distributed.all_reduce(total)
        return total.item()

    trainer = owner.trainer(4, backend="torch")
    for _ in range(10):
        assert trainer.run(lambda: sgd.world_rank()) == [0, 1, 2, 3]
    assert len(oarlock.describe(trainer.name)["attempts"]) == 10
    assert trainer.run(train, {"trouble": die}) == [4] * 4
    with pytest.raises(ZeroDivisionError) as caught:
        trainer.run(train, {"trouble": lambda: 1 / 0})
    assert "worker-1" in str(caught.value.__cause__).splitlines()[0]


def test_keras_reports_through_a_callback(owner, oarlock):
    def train():
        import numpy as np
        import tensorflow as tf

        class Reporting(tf.keras.callbacks.Callback):
            def on_epoch_end(self, epoch, logs=None):
                sgd.report(**logs)

        tf.keras.utils.set_random_seed(0)
        inputs = np.random.normal(size=(512, 8)).astype("float32")
        model = tf.keras.Sequential([tf.keras.layers.Dense(2, activation="softmax")])
        model.compile(
            tf.keras.optimizers.SGD(0.1), "sparse_categorical_crossentropy", metrics=["acc"]
        )
        model.fit(
            inputs, (inputs[:, 0] > 0).astype(int), epochs=3, callbacks=[Reporting()], verbose=0
        )

    trainer = owner.trainer()
    first, _, last = (reports[0] for reports in trainer.run_iterator(train))
    assert last["loss"] < first["loss"]
    assert last["acc"] > first["acc"]
    assert "keras" in oarlock.describe(trainer.name)["start_reason"]


def test_trainer_example(oarlock):
    result = oarlock.spawn(sys.executable, EXAMPLES / "trainer.py", "--epochs", 5).wait()
    assert result.returncode == 0
    assert float(re.search(r"best accuracy: (.*)%", result.stdout)[1]) > 85
    (job,) = oarlock.jobs()
    assert "torch" in oarlock.describe(job["name"])["start_reason"]


def test_lightning_is_preloaded_and_knows_each_tasks_rank(owner, oarlock):
    def rank():
        from lightning.pytorch.utilities import rank_zero_only

        return rank_zero_only.rank

    assert owner.trainer(2, name="job").run(rank) == [0, 1]
    assert "lightning" in oarlock.describe("job")["start_reason"]
    assert oarlock.describe("job")["start"] == "warm"
