import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedrate.agent import spans as activities
from feedrate.agent.errors import UsageError
from feedrate.agent.spans import Activity, Counter, Flow, Span
from feedrate.api import outputs
from feedrate.traces import perfetto
from tests.traces.viewer import names, of_phase, opened


def span(start, seconds, name="work", process="trainer", thread="main"):
    return Span(name, "stage", process, thread, 5000 + start, seconds)


@pytest.mark.parametrize("name", ["trace.json", "trace.json.gz"])
def test_spans_counters_and_arrows_are_written_in_microseconds_from_the_first(tmp_path, name):
    spans = [span(0, 0.001, "read", "worker 0"), span(0.002, 0.003, "step")]
    memory = Counter("memory", "trainer", [5000.001, 5000.002], [7.0, math.nan])
    assert perfetto.write(tmp_path / name, Activity(spans, [memory], [Flow("batch", 0, 1)])) == []
    events = opened(tmp_path / name)
    assert names(events, "process") == ["worker 0", "trainer"]
    timed = [(each["name"], each["ts"], each["dur"]) for each in of_phase(events, "X")]
    assert timed == [("read", 0, 1000), ("step", 2000, 3000)]
    assert [(each["ts"], each["args"]) for each in of_phase(events, "C")] == [(1000, {"value": 7})]
    assert [each["ts"] for each in of_phase(events, "s") + of_phase(events, "f")] == [0, 2000]


@given(st.lists(st.tuples(st.floats(0, 2e-5), st.floats(0, 1e-5)), max_size=30))
def test_any_spans_are_all_written_and_nest(tmp_path_factory, timed):
    path = tmp_path_factory.getbasetemp() / "nested.json"
    spans = [span(start, seconds, str(index)) for index, (start, seconds) in enumerate(timed)]
    perfetto.write(path, Activity(spans, flows=[Flow("x", n - 1, n) for n in range(1, len(spans))]))
    written = {int(each["name"]): each["dur"] for each in of_phase(opened(path), "X")}
    expected = {index: seconds * 1e6 for index, (_, seconds) in enumerate(timed)}
    assert written == pytest.approx(expected, abs=2.2)


def test_only_a_span_that_half_overlaps_gets_another_row(tmp_path):
    spans = [span(0, 1), span(0.5, 0.5000001), span(0.9999999, 1), span(1.5, 1)]
    perfetto.write(tmp_path / "t.json", Activity(spans))
    events = opened(tmp_path / "t.json")
    assert names(events, "thread") == ["main", "main (2)"]
    assert [each["tid"] for each in of_phase(events, "X")] == [2, 2, 2, 3]


def test_a_long_activity_keeps_its_beginning_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(activities, "MOST_SPANS", 10)
    spans = [span(start, 1) for start in reversed(range(30))]
    depth = Counter("depth", "trainer", [5000.5, 5020.0], [1, 2])
    flows = [Flow("kept", 29, 28), Flow("cut", 29, 0)]
    notes = perfetto.write(tmp_path / "t.json", Activity(spans, [depth], flows))
    assert notes == ["Cut after 10 s to bound its size: 10 of 30 spans are kept."]
    assert json.loads((tmp_path / "t.json").read_text())["otherData"]["notes"] == notes
    events = opened(tmp_path / "t.json")
    assert [each["ts"] for each in of_phase(events, "X")] == [1e6 * n for n in range(10)]
    assert [each["name"] for each in of_phase(events, "s")] == ["kept"]
    assert len(of_phase(events, "C")) == 1


def test_each_case_of_a_sweep_keeps_its_part_and_its_arrows(monkeypatch):
    monkeypatch.setattr(activities, "MOST_SPANS", 4)
    case = Activity([span(start, 1) for start in range(5)], flows=[Flow("x", 0, 1)])
    both = activities.of_cases({"workers=1": case, "workers=2": case})
    processes = [each.process for each in both.spans]
    assert processes == 2 * ["workers=1: trainer"] + 2 * ["workers=2: trainer"]
    assert both.flows == [Flow("x", 0, 1), Flow("x", 2, 3)]


def test_odd_names_and_times_leave_the_file_valid(tmp_path):
    spans = [span(0, 1, 'a"\\\n\udcff' + "x" * 10_000), span(math.nan, 1), span(0, -1)]
    notes = perfetto.write(tmp_path / "t.json", Activity(spans))
    assert notes == ["2 spans without a valid time were left out."]
    (only,) = of_phase(opened(tmp_path / "t.json"), "X")
    assert only["name"].startswith('a"\\\n?x')
    assert len(only["name"]) == 200


def test_a_place_that_cannot_be_written_is_refused_beforehand(tmp_path):
    with pytest.raises(UsageError, match=r"Cannot save the trace as .* is not a folder"):
        outputs.checked([], None, tmp_path / "missing" / "t.json", force=False)
