"""Asynchronous training with ParameterServerStrategy.

    oarlock run --role chief=1 -p 1 -w 2 examples/tf/parameter_server.py

Only the chief runs the training code. The other tasks serve for ever, as TensorFlow requires, and
Oarlock stops them when the chief is done.
"""

import tensorflow as tf
from digits_model import Classifier, endless_batches, load_examples

STEPS = 400
BATCH_SIZE = 64

Resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver


def serve(resolver: Resolver) -> None:
    server = tf.distribute.Server(
        resolver.cluster_spec(), job_name=resolver.task_type, task_index=resolver.task_id
    )
    server.join()


def coordinate(resolver: Resolver) -> None:
    strategy = tf.distribute.ParameterServerStrategy(resolver)
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    train, held_out = load_examples()
    with strategy.scope():
        model = Classifier()

    @tf.function
    def step(batches: tf.data.Iterator) -> None:
        strategy.run(model.train_step, args=next(batches))

    batches = iter(
        coordinator.create_per_worker_dataset(lambda: endless_batches(train, BATCH_SIZE))
    )
    for _ in range(STEPS):
        coordinator.schedule(step, args=(batches,))
    coordinator.join()

    print(f"the workers took {model.steps.numpy()} steps")
    print(f"the weights are on {model.weights.device}")
    print(f"held-out accuracy: {model.accuracy(held_out):.1%}")


def main() -> None:
    resolver = Resolver()
    if resolver.task_type == "chief":
        coordinate(resolver)
    else:
        serve(resolver)


if __name__ == "__main__":
    main()
