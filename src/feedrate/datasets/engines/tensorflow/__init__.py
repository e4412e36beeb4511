"""Feed a dataset through TensorFlow. Only a trial imports these."""
