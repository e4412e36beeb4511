"""Petastorm's throughput benchmark on the native reader, for current pyarrow."""

from feedrate.compat.petastorm.throughput import (
    BenchmarkResult,
    ReadMethod,
    WorkerPoolType,
    reader_throughput,
)

__all__ = ["BenchmarkResult", "ReadMethod", "WorkerPoolType", "reader_throughput"]
