"""With dropout, averaged weights that are swapped in, a schedule, and early stopping."""

import os
import sys

import numpy as np
import trials

BACKEND = os.environ["KERAS_BACKEND"]
if BACKEND != "tensorflow" and not any(word in sys.argv[1] for word in ("tf-data", "shard")):
    # Keras would spend seconds of each attempt importing it.
    sys.modules["tensorflow"] = None

import keras  # noqa: E402

import oarlock  # noqa: E402
from oarlock.keras import OarlockCallback  # noqa: E402

# Each row is a power of two, so the sum of a batch's labels says which rows it has.
X = np.arange(trials.ROWS, dtype="float32")[:, None]
Y = 2**X


class Augmented(keras.utils.PyDataset):
    def __init__(self):
        super().__init__()
        self.order = np.arange(trials.ROWS)

    def __len__(self):
        return trials.ROWS // trials.BATCH

    def __getitem__(self, index):
        rows = self.order[index * trials.BATCH :][: trials.BATCH]
        return X[rows] + np.float32(np.random.rand()), Y[rows]

    def on_epoch_end(self):
        np.random.shuffle(self.order)


def generated():
    while True:
        for rows in np.random.default_rng(0).permutation(trials.ROWS).reshape(-1, trials.BATCH):
            yield X[rows], Y[rows]


def data_for(kind):
    if kind.startswith("shard"):
        rows = oarlock.data.from_numpy({"x": X, "y": Y}).random_shuffle_each_window()
        batches = rows.get_shard("rows").to_tf(label_column="y", batch_size=trials.BATCH)
    elif kind.startswith("tf-data"):
        import tensorflow as tf

        batches = tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(12, seed=1).batch(trials.BATCH)
        batches = batches.filter(lambda *_: True) if kind == "tf-data-unsized" else batches
    elif kind == "loader":
        import torch

        rows = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y))
        return {"x": torch.utils.data.DataLoader(rows, trials.BATCH, shuffle=True)}
    elif kind == "py-dataset":
        return {"x": Augmented()}
    elif kind == "generator":
        return {"x": generated(), "steps_per_epoch": 4}
    else:
        return {"x": X, "y": Y, "batch_size": trials.BATCH}
    if kind.endswith("repeated"):
        return {"x": batches.repeat().prefetch(3), "steps_per_epoch": 4}
    return {"x": batches.prefetch(3)}


class SumOfLabels(keras.metrics.Metric):
    def __init__(self):
        super().__init__(name="labels")
        self.last = self.add_variable((), "zeros")

    def update_state(self, labels, _predictions, sample_weight=None):
        self.last.assign(keras.ops.sum(labels))

    def result(self):
        return self.last.value


class Watcher(keras.callbacks.Callback):
    def __init__(self, trial):
        super().__init__()
        self.trial = trial

    def step(self):
        return int(self.model.optimizer.iterations.numpy())

    def on_train_batch_begin(self, batch, logs=None):
        self.trial.before_step(self.step())

    def on_train_batch_end(self, batch, logs=None):
        rows = [row for row in range(trials.ROWS) if int(logs["labels"]) >> row & 1]
        self.trial.note_batch(self.step() - 1, rows * (oarlock.world_rank() == 0), [logs["loss"]])


def train(trial):
    keras.utils.set_random_seed(0)
    layers = keras.layers.Dense(4), keras.layers.Dropout(0.3), keras.layers.Dense(1)
    model = keras.Sequential([keras.Input([1]), *layers])
    model.compile(keras.optimizers.Adam(0.1, use_ema=True), "mae", metrics=[SumOfLabels()])
    callbacks = [
        OarlockCallback(save_every_n_steps=1),
        Watcher(trial),
        keras.callbacks.LearningRateScheduler(lambda _, rate: rate / 2),
        keras.callbacks.SwapEMAWeights(swap_on_epoch=True),
    ]
    epochs = trials.EPOCHS
    if trial.kind == "early":
        stopping = keras.callbacks.EarlyStopping("loss", 1e9, 2, restore_best_weights=True)
        callbacks, epochs = [*callbacks, stopping], 9
    history = model.fit(**data_for(trial.kind), epochs=epochs, verbose=0, callbacks=callbacks)
    return [history.history, [weights.tolist() for weights in model.get_weights()]]


if oarlock.world_size() > 1:
    keras.distribution.initialize()
    keras.distribution.set_distribution(keras.distribution.DataParallel(auto_shard_dataset=False))
trials.run(train)
