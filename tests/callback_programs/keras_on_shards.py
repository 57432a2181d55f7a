"""Epochs of four batches of a shard, which stop early after the fourth."""

import faults
import keras
import numpy as np

import oarlock.keras


class Faults(keras.callbacks.Callback):
    def on_train_batch_begin(self, batch, logs=None):
        faults.before_step(int(self.model.optimizer.iterations.numpy()) + 1)

    def on_epoch_end(self, epoch, logs=None):
        print(f"epoch {epoch}: mean row {logs['mean_row']}, rate {logs['learning_rate']}")


def mean_row(labels, _predictions):
    return keras.ops.mean(labels)


class StopAfterTheFourth(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        self.model.stop_training = epoch == 3

    def on_train_end(self, logs=None):
        if self.model.stop_training:
            self.model.set_weights([np.array([[7]]), np.array([7])])


rows = np.arange(8, dtype=np.float32)
shard = oarlock.data.from_numpy({"x": rows, "y": rows}).get_shard("train")
model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
model.compile(keras.optimizers.Adam(1.0), "mse", metrics=[mean_row])
halving = keras.callbacks.LearningRateScheduler(lambda _, rate: rate / 2)
callbacks = [halving, Faults(), StopAfterTheFourth(), oarlock.keras.OarlockCallback()]
batches = shard.to_tf(label_column="y", batch_size=2)
model.fit(batches, epochs=9, shuffle=False, verbose=0, callbacks=callbacks)
faults.after_training()
print("weight", model.get_weights()[0].item())
