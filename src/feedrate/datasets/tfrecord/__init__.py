"""TFRecord files, without TensorFlow."""
