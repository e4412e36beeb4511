"""The values that the benchmarks' options take. `--help` lists them, so nothing is imported."""

FRAMEWORKS = ("tensorflow", "torch", "jax", "numpy")
# TensorFlow's ways to execute a function.
MODES = ("sync", "async", "function")
DTYPES = ("float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool")
