"""Feed a dataset through TensorFlow. `tf_engines.py` has the settings, and starts the rest."""
