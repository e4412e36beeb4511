"""All that is specific to TensorFlow."""
