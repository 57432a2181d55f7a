"""A chief that trains and saves checkpoints, and an evaluator that scores them as they appear.

    oarlock run --role chief=1 --role evaluator=1 --job-dir /tmp/digits \\
        examples/tf/evaluator.py

The job waits for the evaluator, which ends when it has scored the last step.
"""

import argparse

import tensorflow as tf
from digits_model import Classifier, endless_batches, load_examples

STEPS = 300
STEPS_PER_CHECKPOINT = 100
BATCH_SIZE = 64


def train(model: Classifier, folder: str) -> None:
    examples, _ = load_examples()
    checkpoints = tf.train.CheckpointManager(tf.train.Checkpoint(model), folder, max_to_keep=None)
    train_step = tf.function(model.train_step)
    for images, labels in endless_batches(examples, BATCH_SIZE).take(STEPS):
        train_step(images, labels)
        if model.steps % STEPS_PER_CHECKPOINT == 0:
            print(f"saved {checkpoints.save(model.steps)}")


def evaluate(model: Classifier, folder: str) -> None:
    _, held_out = load_examples()
    for path in tf.train.checkpoints_iterator(folder):
        tf.train.Checkpoint(model).restore(path).expect_partial()
        print(f"step {model.steps.numpy()}: held-out accuracy: {model.accuracy(held_out):.1%}")
        if model.steps == STEPS:
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--job-dir", required=True, help="an empty folder for the checkpoints")
    folder = parser.parse_args().job_dir

    if tf.distribute.cluster_resolver.TFConfigClusterResolver().task_type == "evaluator":
        evaluate(Classifier(), folder)
    else:
        train(Classifier(), folder)


if __name__ == "__main__":
    main()
