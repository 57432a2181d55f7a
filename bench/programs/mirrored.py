"""An ordinary MultiWorkerMirroredStrategy script, which knows nothing of its launcher."""

import os

import tensorflow as tf

STEPS = 1_000_000


def main() -> None:
    rank = tf.distribute.cluster_resolver.TFConfigClusterResolver().task_id
    print(f"rank {rank} has pid {os.getpid()}")
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    with strategy.scope():
        weights = tf.Variable(tf.ones([64, 10]), aggregation=tf.VariableAggregation.MEAN)

    def replica_step() -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(tf.random.normal([32, 64]) @ weights))
        weights.assign_sub(0.01 * tape.gradient(loss, weights))
        return loss

    @tf.function
    def train_step() -> tf.Tensor:
        return strategy.reduce("MEAN", strategy.run(replica_step), axis=None)

    for step in range(1, STEPS + 1):
        loss = train_step()
        if rank == 0 and (step == 1 or step % 20 == 0):
            print(f"step {step}: loss {loss:.4f}")


if __name__ == "__main__":
    main()
