"""A drop-in for `tensorflow.python.eager.benchmarks_test_base`. See docs/micro.md."""

from feedrate.agent.errors import MissingExtraError

try:
    from feedrate.compat.benchmark_base import MicroBenchmarksBase
except ModuleNotFoundError as error:
    if error.name != "tensorflow":
        raise
    needs = MissingExtraError.needs("tensorflow", "tensorflow")
    raise ModuleNotFoundError(str(needs), name=error.name) from None

__all__ = ["MicroBenchmarksBase"]
