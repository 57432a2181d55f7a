"""A JAX program, with nothing of Oarlock's in it.

oarlock run -w 2 --framework jax examples/frameworks/with_jax.py
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from points import FEATURES, labelled_points, print_result


def loss(weights: jax.Array, points: jax.Array, labels: jax.Array) -> jax.Array:
    return -jnp.mean(jax.nn.log_softmax(points @ weights) * jax.nn.one_hot(labels, 2))


@jax.jit
def step(weights: jax.Array, points: jax.Array, labels: jax.Array) -> jax.Array:
    return weights - jax.grad(loss)(weights, points, labels)


def main() -> None:
    jax.distributed.initialize()
    by_row = NamedSharding(Mesh(np.array(jax.devices()), "rows"), PartitionSpec("rows"))
    # Each process has points of its own, which make one array between them.
    points, labels = (
        jax.make_array_from_process_local_data(by_row, own)
        for own in labelled_points(128, seed=10 + jax.process_index())
    )
    weights = np.zeros((FEATURES, 2), np.float32)
    for _ in range(50):
        weights = np.asarray(step(weights, points, labels))
    print_result([weights], lambda points: points @ weights)


if __name__ == "__main__":
    main()
