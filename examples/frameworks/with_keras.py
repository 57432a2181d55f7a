"""A Keras program, with nothing of Oarlock's in it. It runs on JAX or on PyTorch:

oarlock run -w 2 --env KERAS_BACKEND=jax --framework jax examples/frameworks/with_keras.py
oarlock run -w 2 --env KERAS_BACKEND=torch examples/frameworks/with_keras.py
"""

import os

import keras
from points import FEATURES, labelled_points, print_result


def main() -> None:
    keras.distribution.initialize()
    keras.distribution.set_distribution(keras.distribution.DataParallel(auto_shard_dataset=False))
    keras.utils.set_random_seed(0)
    share = slice(int(os.environ["RANK"]), None, int(os.environ["WORLD_SIZE"]))
    points, labels = labelled_points(256)

    model = keras.Sequential([keras.Input([FEATURES]), keras.layers.Dense(2)])
    model.compile(
        keras.optimizers.Adam(0.05), keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    )
    model.fit(points[share], labels[share], batch_size=16, epochs=6, verbose=0)

    kernel, bias = model.get_weights()
    print_result([kernel, bias], lambda points: points @ kernel + bias)


if __name__ == "__main__":
    main()
