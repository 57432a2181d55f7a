"""Training on shards with PyTorch and TensorFlow."""

import pytest

import oarlock as sgd
from support.in_task import die, restarts


def fit_a_line(config):
    import torch
    from torch.nn.parallel import DistributedDataParallel

    torch.manual_seed(0)
    network = torch.nn.Linear(1, 1)
    optimizer = torch.optim.Adam(network.parameters(), lr=0.3)
    state = sgd.load_checkpoint()
    if state:
        network.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
    model, seen = DistributedDataParallel(network), []
    types = {"label_column_dtype": torch.float, "feature_column_dtypes": [torch.float]}
    arguments = {"label_column": "y", "feature_columns": ["x"], "batch_size": 4, **types}
    training = sgd.get_dataset_shard("train").iter_datasets()
    validation = sgd.get_dataset_shard("validation").iter_datasets()
    for epoch in range(state["epoch"] if state else 0, 3):
        seen.append([])
        for step, (x, y) in enumerate(next(training).to_torch(**arguments)):
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(x), y).backward()
            optimizer.step()
            seen[-1] += x[:, 0].tolist()
            if step == 30:
                sgd.save_checkpoint(
                    epoch=epoch, model=network.state_dict(), optimizer=optimizer.state_dict()
                )
            if config["kill"] and (epoch, step, restarts(), sgd.world_rank()) == (1, 40, 0, 1):
                die()
        for x, _ in next(validation).to_torch(**arguments):
            seen[-1] += x[:, 0].tolist()
    return [network.weight.item(), network.bias.item()], seen, restarts()


def sample_until(config):
    from torch.utils.data import DataLoader

    sampler = sgd.torch.ShardSampler(range(41), 2, shuffle=True)
    loader = DataLoader(range(41), batch_sampler=sampler, **config["loader"])
    sgd.load_checkpoint()
    seen = []
    while sampler.epoch < 2:
        for batch in loader:
            seen.append(batch.tolist())
            if len(seen) == config["stop"]:
                sgd.save_checkpoint()
                return seen
    return seen


def test_ddp_killed_in_mid_epoch_ends_with_the_bits_of_an_unbroken_run(owner):
    rows = sgd.data.from_items({"x": x / 1024, "y": 5 * x / 1024 + 10} for x in range(1000))
    train, validation = rows.random_shuffle().split_at_indices([800])
    dataset = {
        "train": train.repeat().random_shuffle_each_window(),
        "validation": validation.repeat(),
    }
    trainer = owner.trainer(backend="torch")
    (line, first, _), (_, second, _) = trainer.run(fit_a_line, {"kill": False}, dataset=dataset)
    assert [round(number) for number in line] == [5, 10]
    for epoch in range(3):
        assert sorted(first[epoch] + second[epoch]) == [x / 1024 for x in range(1000)]
    (again, rest, restarted), _ = trainer.run(fit_a_line, {"kill": True}, dataset=dataset)
    assert (again, restarted) == (line, 1)
    assert rest == [first[1][31 * 4 :], first[2]]


def test_a_sampler_resumes_at_what_the_loop_got_and_not_what_workers_fetched(owner):
    trainer = owner.trainer(backend="torch")
    whole = trainer.run(sample_until, {"loader": {}, "stop": 0})
    assert sorted(row for one in whole for batch in one for row in batch) == sorted(
        [*range(41)] * 2
    )
    for loader in {}, {"num_workers": 2}, {"num_workers": 1, "persistent_workers": True}:
        before = trainer.run(sample_until, {"loader": loader, "stop": 14})
        saved = trainer.latest_checkpoint_path
        after = trainer.run(sample_until, {"loader": loader, "stop": 0}, checkpoint=saved)
        assert [early + late for early, late in zip(before, after, strict=True)] == whole


def test_tensorflow_gets_the_same_batches_and_fetches_none_early(oarlock):
    script = """
        import oarlock, tensorflow as tf
        shard = oarlock.data.from_numpy({"x": range(5), "y": range(5, 10)}).get_shard("rows")
        batches = shard.to_tf(label_column="y", feature_column_dtypes=tf.float32, batch_size=2)
        x, y = next(iter(batches))
        print(x.numpy().tolist(), y.numpy().tolist())
        for _ in range(2):
            print([len(x) for x, _ in batches])
    """
    lines = oarlock.run(oarlock.write("train.py", script)).lines("worker-0")
    assert lines == ["[[0.0], [1.0]] [[5], [6]]", "[2, 2, 1]", "[2, 2, 1]"]


def test_readers_that_would_lose_or_repeat_rows_are_refused(oarlock):
    script = """
        import accelerate, oarlock, torch

        class Rows(torch.utils.data.IterableDataset):
            def __iter__(self):
                return iter(shard.iter_batches())

        shard = oarlock.data.range(8).get_shard("rows")
        forking = dict(num_workers=1, multiprocessing_context="fork")
        in_workers = torch.utils.data.DataLoader(Rows(), **forking)
        sampler = oarlock.torch.ShardSampler(8, 2)
        sampled = torch.utils.data.DataLoader(range(8), batch_sampler=sampler)
        for loader in in_workers, accelerate.Accelerator().prepare(sampled):
            try:
                list(loader)
            except ValueError as error:
                print(error)
    """
    printed = oarlock.run("-w", 2, oarlock.write("train.py", script)).stdout
    assert printed.count("workers would read all of this shard") >= 2
    assert printed.count("leave this loader out of prepare()") == 2


@pytest.mark.slow
def test_lightning_begins_a_new_epoch_after_one_that_it_cut_short(oarlock):
    script = """
        import lightning as L, oarlock, torch

        class Model(L.LightningModule):
            def training_step(self, batch):
                print("row", batch[0].item())

            def configure_optimizers(self):
                return None

        rows = oarlock.data.range(3).get_shard("rows").to_torch()
        L.Trainer(max_epochs=3, limit_train_batches=2, barebones=True).fit(Model(), rows)
    """
    assert oarlock.run(oarlock.write("train.py", script)).stdout.split()[2::3] == ["0", "1"] * 3


@pytest.mark.slow
def test_keras_validation_leaves_a_prefetching_training_pass_alone(oarlock):
    script = """
        import time
        import keras, numpy as np, oarlock, tensorflow as tf

        class SlowValidation(keras.callbacks.Callback):
            def on_test_begin(self, logs=None):
                time.sleep(0.5)

        x = np.zeros((4, 1), np.float32)
        shard = oarlock.data.from_numpy({"x": x, "y": x}).get_shard("rows")
        pause = lambda: time.sleep(0.05) or True
        slowly = lambda *_: tf.reshape(tf.numpy_function(pause, [], tf.bool), [])
        batches = shard.to_tf(label_column="y").filter(slowly).repeat().prefetch(2)
        model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        options = dict(validation_data=(x, x), callbacks=[SlowValidation()], verbose=0)
        model.fit(batches, epochs=5, steps_per_epoch=4, shuffle=False, **options)
        print(shard.epoch)
    """
    assert oarlock.run(oarlock.write("train.py", script)).lines("worker-0") == ["5"]
