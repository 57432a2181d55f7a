"""Four epochs of four steps with the callback, and then as many steps without it."""

import sys

import faults
import keras
import numpy as np

import oarlock.keras


class NoTensorFlow:
    """Keras would spend seconds of each attempt importing it, though it has another backend."""

    def find_spec(self, name, *_):
        if name == "tensorflow":
            raise ModuleNotFoundError(name)


class Faults(keras.callbacks.Callback):
    def on_train_batch_begin(self, batch, logs=None):
        faults.before_step(int(self.model.optimizer.iterations.numpy()) + 1)


def train(callbacks, epochs, steps):
    keras.utils.set_random_seed(0)
    layers = [keras.Input([2]), keras.layers.Dropout(0.3, seed=0), keras.layers.Dense(1)]
    model = keras.Sequential(layers)
    model.compile(keras.optimizers.Adam(0.1), "mse")
    points = np.array([[1, oarlock.world_rank()]] * 2 * steps, np.float32)
    model.fit(points, points[:, :1], 2, epochs, verbose=0, callbacks=callbacks, shuffle=False)
    return model


sys.meta_path.insert(0, NoTensorFlow())
keras.distribution.initialize()
keras.distribution.set_distribution(keras.distribution.DataParallel(auto_shard_dataset=False))
broken = train([Faults(), oarlock.keras.OarlockCallback()], epochs=4, steps=4)
print("broken:", broken.get_weights()[0].tolist())
steps = int(broken.optimizer.iterations.numpy())
print("unbroken:", train([], epochs=1, steps=steps).get_weights()[0].tolist())
