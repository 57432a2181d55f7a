"""A TensorFlow Estimator, with nothing of Oarlock's in it. PYTHON has requirements-estimator.txt:

    oarlock run --python PYTHON --role chief=1 -p 1 -w 2 --role evaluator=1 --job-dir model \\
        examples/frameworks/with_estimator.py
"""

import argparse
import os
import time

import tensorflow as tf
from points import FEATURES, labelled_points

v1 = tf.compat.v1


class WaitForEveryTrainer(tf.estimator.SessionRunHook):
    """Workers start seconds apart, and the chief would finish so small a job without them."""

    def __init__(self, steps_by_rank: tf.Variable) -> None:
        self._steps_by_rank = steps_by_rank

    def after_run(self, context: tf.estimator.SessionRunContext, _values: object) -> None:
        while not context.session.run(self._steps_by_rank).all():
            time.sleep(0.1)


def model(
    features: tf.Tensor, labels: tf.Tensor, mode: str, params: dict
) -> tf.estimator.EstimatorSpec:
    scores = features @ v1.get_variable("weights", [FEATURES, 2])
    loss = v1.losses.sparse_softmax_cross_entropy(labels, scores)
    zeros = tf.zeros([params["trainers"]], tf.int32)
    steps_by_rank = v1.get_variable("steps_by_rank", initializer=zeros, trainable=False)
    if mode == tf.estimator.ModeKeys.EVAL:
        metrics = {
            "accuracy": v1.metrics.accuracy(labels, tf.argmax(scores, axis=1)),
            "trainers": v1.metrics.mean(tf.math.count_nonzero(steps_by_rank)),
        }
        return tf.estimator.EstimatorSpec(mode, loss=loss, eval_metric_ops=metrics)
    descend = v1.train.GradientDescentOptimizer(0.1).minimize(loss, v1.train.get_global_step())
    count = v1.scatter_add(steps_by_rank, int(os.environ["RANK"]), 1, use_locking=True)
    return tf.estimator.EstimatorSpec(
        mode,
        loss=loss,
        train_op=tf.group(descend, count),
        training_hooks=[WaitForEveryTrainer(steps_by_rank)],
    )


def batches(seed: int) -> tf.data.Dataset:
    return tf.data.Dataset.from_tensor_slices(labelled_points(256, seed)).batch(16)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--job-dir", required=True)
    parser.add_argument("--trainers", type=int, default=3, help="the chief and the workers")
    arguments = parser.parse_args()

    v1.logging.set_verbosity(v1.logging.INFO)
    estimator = tf.estimator.Estimator(
        model, arguments.job_dir, params={"trainers": arguments.trainers}
    )
    tf.estimator.train_and_evaluate(
        estimator,
        tf.estimator.TrainSpec(
            lambda: batches(seed=10 + int(os.environ["RANK"])).repeat(), max_steps=600
        ),
        tf.estimator.EvalSpec(lambda: batches(seed=1), start_delay_secs=0, throttle_secs=1),
    )


if __name__ == "__main__":
    main()
