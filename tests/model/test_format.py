"""The run file's keys: those that other programs rely on, and those that the manual lists."""

import json
import re
from pathlib import Path

import msgspec
import pytest

import feedrate
from feedrate.api import report

MANUAL = Path(__file__).parents[2] / "docs" / "run-file.md"
RATE = {"value": 100.0, "low": 99.0, "high": 101.0}
RESULT = {
    "name": "loader",
    "settings": {},
    "status": "ok",
    "reason": None,
    "unit": "records",
    "rate": RATE,
    "items_per_second": 10.0,
    "stall_share": 0.5,
    "first_item_seconds": 0.1,
    "wait_seconds": {"p50": 0.1, "p99": 0.2, "max": 0.3},
    "busy_cores": 1.0,
    "peak_memory_bytes": 10**8,
    "warnings": [{"code": "one-trial", "message": "A sentence."}],
    "trials": [{"node": "host"}],
}
FINDING = {
    "cause": "blocking-io",
    "stage": "read",
    "where": "data.py:1",
    "evidence": "It waits.",
    "fix": "num_workers=2",
    "fix_where": None,
    "settings": {"num_workers": 2},
    "proof": {"speedup": RATE, "data": "identical"},
}
DIAGNOSIS = {
    "verdict": "input-bound",
    "stall_share": 0.5,
    "stages": [{"name": "read", "where": None, "share": 1.0}],
    "findings": [FINDING],
}
COMPARISON = {"baseline": "loader", "candidate": "loader", "speedup": RATE, "verdict": "faster"}
OPERATION = {"name": "read", "category": "op", "seconds": 1.0}
PARTS = {
    "results": {"results": [RESULT]},
    "dataset": {"dataset": {"format": "parquet", "records": 3, "fields": [{"name": "id"}]}},
    "diagnosis": {"results": [RESULT], "diagnosis": DIAGNOSIS},
    "comparisons": {"results": [RESULT], "comparisons": [COMPARISON]},
    "trace": {"trace": {"events": 1, "stall_share": None, "top": [OPERATION]}},
}


def written(path, parts):
    head = {"format": "feedrate-run", "version": 1, "command": ["theirs"], "machine": {}}
    path.write_text(json.dumps(head | parts))
    return path


@pytest.mark.parametrize("name", PARTS)
def test_a_file_with_only_the_main_keys_loads_and_draws(tmp_path, name):
    run = feedrate.load(written(tmp_path / "run.json", PARTS[name]))
    assert getattr(run, name)
    assert run.machine is None
    for format_name in report.FORMATS if run.results else ("text", "markdown", "html", "csv"):
        assert report.render(run, format_name)


def test_files_with_only_the_main_keys_can_be_compared(tmp_path):
    slow = RESULT | {"rate": {name: value / 2 for name, value in RATE.items()}}
    before = written(tmp_path / "before.json", {"results": [RESULT]})
    after = written(tmp_path / "after.json", {"results": [slow]})
    (comparison,) = feedrate.compare(before, after).comparisons
    assert (comparison.speedup.value, comparison.verdict) == (0.5, "slower")


def keys_of(kind):
    """Of a type as msgspec describes it, at every depth."""
    for field in getattr(kind, "fields", ()):
        yield field.name
        yield from keys_of(field.type)
    inner = [getattr(kind, name, None) for name in ("item_type", "value_type")]
    for each in filter(None, [*inner, *getattr(kind, "types", ())]):
        yield from keys_of(each)


def test_the_manual_names_every_key():
    named = set(re.findall(r"\w+", " ".join(re.findall("`(.*?)`", MANUAL.read_text()))))
    assert set(keys_of(msgspec.inspect.type_info(feedrate.Run))) - named == set()
