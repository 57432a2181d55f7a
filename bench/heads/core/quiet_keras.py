import os

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
os.environ.setdefault("KERAS_BACKEND", "tensorflow")
import numpy as np
import tensorflow as tf

for gpu in tf.config.list_physical_devices("GPU"):
    tf.config.experimental.set_memory_growth(gpu, True)
from keras import layers
from sklearn.model_selection import train_test_split

from ending import finish

finish(layers.Dense(3).units, train_test_split(np.arange(4), random_state=0))
