"""A chief that trains and saves checkpoints, and an evaluator that scores the newest.

    oarlock run --role chief=1 --role evaluator=1 examples/tf/evaluator.py

The evaluator is told when training is over, and the job waits while it scores the last checkpoint.
"""

import time

import tensorflow as tf
from digits_model import Classifier, endless_batches, load_examples

import oarlock

STEPS = 300
STEPS_PER_CHECKPOINT = 100
BATCH_SIZE = 64
SECONDS_BETWEEN_LOOKS = 0.2


def restore(model: Classifier) -> int:
    """Loads the checkpoint, if there is one, and returns the steps that the model has taken."""
    if state := oarlock.load_checkpoint():
        for variable, saved in zip(model.variables, state["variables"], strict=True):
            variable.assign(saved)
    return int(model.steps)


def train(model: Classifier) -> None:
    examples, _ = load_examples()
    train_step = tf.function(model.train_step)
    for images, labels in endless_batches(examples, BATCH_SIZE).take(STEPS - restore(model)):
        train_step(images, labels)
        if model.steps % STEPS_PER_CHECKPOINT == 0:
            oarlock.save_checkpoint(variables=model.variables)


def evaluate(model: Classifier) -> None:
    _, held_out = load_examples()
    scored = 0
    while True:
        # Asked before the load, so that a checkpoint saved in between is not missed.
        is_last_look = oarlock.should_stop()
        if (step := restore(model)) > scored:
            scored, accuracy = step, model.accuracy(held_out)
            oarlock.report(step=step, accuracy=accuracy)
            print(f"step {step}: held-out accuracy: {accuracy:.1%}")
        if is_last_look:
            return
        time.sleep(SECONDS_BETWEEN_LOOKS)


def main() -> None:
    if oarlock.role() == "evaluator":
        evaluate(Classifier())
    else:
        train(Classifier())


if __name__ == "__main__":
    main()
