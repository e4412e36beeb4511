"""A run as TensorFlow's binary `BenchmarkEntries` message, written without TensorFlow."""

import re
from typing import Any

from google.protobuf import descriptor_pb2

from feedrate.model import figures
from feedrate.model.output_file import Kind
from feedrate.model.protos import add_field, message_class
from feedrate.model.result import Estimate, Result
from feedrate.model.run import Run
from feedrate.report.rated_results import rated_results

_Field = descriptor_pb2.FieldDescriptorProto

# The extras "unit" and "rate" of the first entry, on the wire.
_OWN_EXTRAS = re.compile(rb"\n.*\n\x04unit\x12.{,24}\n\x04rate\x12\t\t", re.DOTALL)

KIND = Kind("benchmark export", lambda head, _: _OWN_EXTRAS.match(head))


def render(run: Run) -> bytes:
    entries = _declare()()
    for name, result, rate in rated_results(run, "tf-benchmark"):
        _fill(entries.entry.add(name=name), result, rate)
    return bytes(entries.SerializeToString())


def _fill(entry: Any, result: Result, rate: Estimate) -> None:
    """As the message documents it, `wall_time` is the seconds for all the iterations."""
    entry.iters = sum(trial.window_records for trial in result.trials) or 1
    entry.wall_time = entry.iters / rate.value
    # In MB/s.
    entry.throughput = (
        rate.value if result.unit == "bytes" else result.bytes_per_second or 0
    ) / 1e6
    entry.metrics.add(name=f"{result.unit}_per_second", value=rate.value)
    extras = {
        "unit": result.unit,
        "rate": rate.value,
        "rate_low": rate.low,
        "rate_high": rate.high,
        "stall_share": result.stall_share,
        "busy_cores": result.busy_cores,
        "peak_memory_bytes": result.peak_memory_bytes,
        "warnings": " ".join(caveat.code for caveat in result.warnings) or None,
        **{f"settings_{name}": value for name, value in result.settings.items()},
    }
    for key, value in extras.items():
        if isinstance(value, str):
            entry.extras.add(key=figures.line(key)).value.string_value = figures.line(value)
        elif value is not None:
            entry.extras.add(key=figures.line(key)).value.double_value = float(value)


def _declare() -> Any:
    """The field numbers are those of TensorFlow's test_log.proto."""
    file = descriptor_pb2.FileDescriptorProto(name="test_log.proto", syntax="proto3")
    value = file.message_type.add(name="EntryValue")
    value.oneof_decl.add(name="kind")
    add_field(value, "double_value", 1, _Field.TYPE_DOUBLE).oneof_index = 0
    add_field(value, "string_value", 2, _Field.TYPE_STRING).oneof_index = 0
    # A map is a list of pairs on the wire.
    extra = file.message_type.add(name="Extra")
    add_field(extra, "key", 1, _Field.TYPE_STRING)
    add_field(extra, "value", 2, ".EntryValue")
    metric = file.message_type.add(name="MetricEntry")
    add_field(metric, "name", 1, _Field.TYPE_STRING)
    add_field(metric, "value", 2, _Field.TYPE_DOUBLE)
    entry = file.message_type.add(name="BenchmarkEntry")
    add_field(entry, "name", 1, _Field.TYPE_STRING)
    add_field(entry, "iters", 2, _Field.TYPE_INT64)
    add_field(entry, "wall_time", 4, _Field.TYPE_DOUBLE)
    add_field(entry, "throughput", 5, _Field.TYPE_DOUBLE)
    add_field(entry, "extras", 6, ".Extra", True)
    add_field(entry, "metrics", 7, ".MetricEntry", True)
    add_field(file.message_type.add(name="BenchmarkEntries"), "entry", 1, ".BenchmarkEntry", True)
    return message_class(file, "BenchmarkEntries")
