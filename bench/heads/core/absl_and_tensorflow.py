import tensorflow as tf
from absl import app, flags, logging

from ending import finish

flags.DEFINE_integer("width", 2, "How many units the layer has.")


def main(_):
    finish(tf.keras.layers.Dense(flags.FLAGS.width).units)


if __name__ == "__main__":
    app.run(main)
