"""Synchronous training with MultiWorkerMirroredStrategy.

    oarlock run -w 2 examples/tf/multi_worker.py

Each worker reads different images, and all end with the same weights.
"""

import tensorflow as tf
from digits_model import Classifier, endless_batches, load_examples

STEPS = 300
BATCH_SIZE_PER_WORKER = 32


def main() -> None:
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    (images, labels), held_out = load_examples()

    def own_batches(context: tf.distribute.InputContext) -> tf.data.Dataset:
        share = slice(context.input_pipeline_id, None, context.num_input_pipelines)
        return endless_batches((images[share], labels[share]), BATCH_SIZE_PER_WORKER)

    with strategy.scope():
        model = Classifier()

    @tf.function
    def step(batches: tf.distribute.DistributedIterator) -> None:
        strategy.run(model.train_step, args=next(batches))

    batches = iter(strategy.distribute_datasets_from_function(own_batches))
    for _ in range(STEPS):
        step(batches)

    print(f"replicas: {strategy.num_replicas_in_sync}")
    print(f"norm of the weights: {tf.norm(model.weights):.6f}")
    print(f"held-out accuracy: {model.accuracy(held_out):.1%}")


if __name__ == "__main__":
    main()
