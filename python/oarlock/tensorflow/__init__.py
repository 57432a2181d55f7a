"""Programs for TensorFlow jobs. Importing this package does not import TensorFlow."""
