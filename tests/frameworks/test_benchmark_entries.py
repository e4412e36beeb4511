import pytest

from feedrate.api.report import render
from tests.report.stored import NAMES, hostile, stored

test_log_pb2 = pytest.importorskip("tensorflow.core.util.test_log_pb2")


def entries_of(run):
    return test_log_pb2.BenchmarkEntries.FromString(render(run, "tf-benchmark")).entry


@pytest.mark.parametrize("name", [name for name in NAMES if stored(name).results])
def test_tensorflows_own_class_reads_the_export(name):
    run = stored(name)
    rated = [result for result in run.results if result.rate]
    for entry, result in zip(entries_of(run), rated, strict=True):
        assert entry.name.startswith(result.name)
        assert entry.iters / entry.wall_time == pytest.approx(result.rate.value)
        assert entry.extras["unit"].string_value == result.unit
        assert ("rate_low" in entry.extras) == (result.rate.low is not None)
        assert ("warnings" in entry.extras) == bool(result.warnings)
        assert [(each.name, each.value) for each in entry.metrics] == [
            (f"{result.unit}_per_second", result.rate.value)
        ]
    assert len({entry.name for entry in entries_of(hostile(run))}) == len(rated)


def test_throughput_is_in_megabytes_a_second():
    run = stored("transfer")
    assert entries_of(run)[0].throughput == pytest.approx(run.results[0].rate.value / 1e6)
