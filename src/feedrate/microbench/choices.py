"""The values that the benchmarks' options take. `--help` lists them, so nothing is imported."""

FRAMEWORKS = ("tensorflow", "torch", "jax", "numpy")
# TensorFlow's ways to execute a function.
MODES = ("sync", "async", "function")
