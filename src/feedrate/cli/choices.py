"""The values that `--help` lists and the shell completes.

Their homes take too long to import for a key press, so they are written out. A test compares them.
"""

from collections.abc import Callable, Sequence

ALLOCATORS = ("glibc", "tcmalloc", "jemalloc", "mimalloc", "glibc-hugepages")
CACHES = ("cold", "warm")
DEVICES = ("cpu", "cuda")
DIRECTIONS = ("to-python", "from-python")
DTYPES = ("float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool")
FORMATS = ("text", "markdown", "html", "csv", "pyperf", "tf-benchmark")
FRAMEWORKS = ("tensorflow", "torch", "jax", "numpy")
KINDS = (
    "sparse-tfrecord",
    "images-parquet",
    "table-parquet",
    "petastorm",
    "webdataset",
    "image-folder",
)
MODES = ("sync", "async", "function")
PATHS = (
    "eager",
    "session",
    "in-process-server",
    "grpc",
    "copy",
    "view",
    "dlpack",
    "pageable",
    "pinned",
)
PRESETS = tuple(
    f"{model}-{device}"
    for model in ("resnet50", "unet3d", "cosmoflow")
    for device in ("a100", "h100")
)


def listed(values: Sequence[str]) -> str:
    return f"{', '.join(values[:-1])} or {values[-1]}"


def completing(values: Sequence[str]) -> Callable[[str], list[str]]:
    def complete(incomplete: str) -> list[str]:
        """The last value of a list with commas."""
        done, comma, last = incomplete.rpartition(",")
        return [done + comma + value for value in values if value.startswith(last)]

    return complete
