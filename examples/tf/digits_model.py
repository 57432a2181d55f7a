"""The data and the model that the TensorFlow examples share."""

import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

Examples = tuple[np.ndarray, np.ndarray]


def load_examples() -> tuple[Examples, Examples]:
    """Images and labels for training, then those held out."""
    pixels, labels = load_digits(return_X_y=True)
    train_images, held_out_images, train_labels, held_out_labels = train_test_split(
        (pixels / 16).astype(np.float32), labels, test_size=0.2, stratify=labels, random_state=0
    )
    return (train_images, train_labels), (held_out_images, held_out_labels)


def endless_batches(examples: Examples, batch_size: int) -> tf.data.Dataset:
    rows = tf.data.Dataset.from_tensor_slices(examples)
    return rows.shuffle(len(rows)).repeat().batch(batch_size)


class Classifier(tf.Module):
    """Softmax regression, trained by gradient descent."""

    def __init__(self, learning_rate: float = 0.5) -> None:
        super().__init__()
        self.learning_rate = learning_rate
        # With this aggregation a strategy averages the replicas' updates.
        mean = tf.VariableAggregation.MEAN
        self.weights = tf.Variable(tf.zeros([64, 10]), aggregation=mean)
        self.bias = tf.Variable(tf.zeros([10]), aggregation=mean)
        self.steps = tf.Variable(0, aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA)

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        return images @ self.weights + self.bias

    def train_step(self, images: tf.Tensor, labels: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, self(images))
            loss = tf.reduce_mean(losses)
        variables = [self.weights, self.bias]
        for variable, gradient in zip(variables, tape.gradient(loss, variables), strict=True):
            variable.assign_sub(self.learning_rate * gradient)
        self.steps.assign_add(1)

    def accuracy(self, examples: Examples) -> float:
        images, labels = examples
        return float(np.mean(np.argmax(self(tf.constant(images)), axis=1) == labels))
