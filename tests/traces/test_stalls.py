import json

import pytest

from feedrate.agent import spans as activities
from feedrate.agent.spans import START_UP, STEP, WAIT, Activity, Span
from feedrate.api.trace import trace
from feedrate.traces import perfetto
from tests.traces.test_reading import complete

LOADER = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
GET_NEXT = "IteratorGetNextOp::DoCompute"


@pytest.fixture
def summarised(tmp_path):
    def summarise(*events):
        (tmp_path / "t.json").write_text(json.dumps(events))
        return trace(tmp_path / "t.json").trace

    return summarise


def numbered(ts, dur):
    return complete("train", ts, dur, args={"step_num": ts})


def op(name, ts, dur, pid=1, tid=1):
    node = {"name": "_SOURCE" if name == "NoOp" else name}
    return complete(name, ts, dur, tid, pid, cat="Op", args=node)


def test_only_waits_inside_a_profiler_step_and_on_its_thread_count(summarised):
    summary = summarised(
        complete("PyTorch Profiler (0)", 0, 9000, "PyTorch Profiler", "Spans", cat="Trace"),
        complete("ProfilerStep#1", 0, 100),
        complete("ProfilerStep#2", 200, 100),
        complete("ProfilerStep#1", 5, 900, 7, 0, cat="gpu_user_annotation"),
        complete(LOADER, 0, 30),
        complete(LOADER, 5, 10),
        complete(LOADER, 120, 50),
        complete(LOADER, 200, 10),
        complete(LOADER, 0, 300, tid=2),
    )
    assert (summary.stall_share, summary.verdict, summary.input_op) == (0.2, "input-bound", LOADER)
    assert [each.steps for each in summary.consumers] == [2]
    assert [each.name for each in summary.top] == [LOADER]


@pytest.mark.parametrize(
    "events",
    [
        [complete("ProfilerStep#1", 0, 100), complete("aten::mm", 0, 90)],
        [complete("ProfilerStep#1", 0, 100), complete(LOADER, 0, 90, tid=2)],
        [complete("ProfilerStep#1", 0, 100), complete(LOADER, 100, 90)],
        [complete(LOADER, 0, 90)],
        [numbered(0, 100), complete(GET_NEXT, 100, 50)],
        [op("NoOp", 0, 1), op("MatMul", 1, 9)],
        [complete("wait", 0, 5, cat="wait"), complete("step", 5, 5, cat="step")],
    ],
)
def test_a_wait_that_was_not_seen_is_null_with_a_reason(summarised, events):
    summary = summarised(*events)
    assert (summary.stall_share, summary.verdict, summary.input_op) == (None, "unknown", None)
    assert summary.reason


def test_without_marked_steps_the_first_fetch_is_start_up(summarised):
    summary = summarised(*(complete(LOADER, *each) for each in [(0, 900), (990, 10), (1090, 10)]))
    assert summary.stall_share == 0.1
    assert "No steps are marked" in summary.reason


def test_a_fetch_before_a_numbered_step_adds_to_it(summarised):
    fetches = [complete(GET_NEXT, ts, 25) for ts in (0, 100, 200)]
    assert summarised(*fetches, numbered(25, 75), numbered(125, 75)).stall_share == 0.25


def test_a_fetch_in_a_graph_counts_once_unless_it_fills_a_buffer(summarised):
    summary = summarised(
        numbered(0, 100),
        complete("IteratorGetNext", 10, 30, tid=2),
        complete(GET_NEXT, 11, 28, tid=2),
        complete(GET_NEXT, 0, 100, tid=3),
        {"ph": "M", "name": "thread_name", "pid": 1, "tid": 3, "args": {"name": "tf_data_x/3"}},
    )
    assert summary.stall_share == 0.3


def test_merged_session_runs_span_their_devices_but_not_the_time_between(summarised):
    runs = [
        [
            op("NoOp", start, 1),
            op("NoOp", start + 2, 1, pid=2),
            op("QueueDequeueManyV2", start + 1, 20),
            op("Conv2D", start + 30, 70, pid=2),
        ]
        for start in (0, 5000)
    ]
    summary = summarised(*runs[1], *runs[0])
    assert (summary.stall_share, summary.input_op) == (0.2, "QueueDequeueManyV2")
    assert [each.steps for each in summary.consumers] == [2]


def test_each_case_of_a_sweep_has_its_own_share_and_the_worst_leads(tmp_path):
    def case(wait):
        spans = [Span("first item", START_UP, "trial", "main", -9, 9)]
        for start in range(0, 50, 10):
            spans.append(Span("wait", WAIT, "trial", "main", start, wait))
            spans.append(Span("step", STEP, "trial", "main", start + wait, 10 - wait))
        return Activity(spans, notes=["Half of it is missing."])

    perfetto.write(tmp_path / "t.json", activities.of_cases({"fast": case(0.1), "slow": case(6)}))
    summary = trace(tmp_path / "t.json").trace
    shares = {each.name: each.stall_share for each in summary.consumers}
    assert shares == pytest.approx({"slow: trial, main": 0.6, "fast: trial, main": 0.01})
    assert summary.stall_share == pytest.approx(0.6)
    assert "slow: Half of it is missing." in summary.notes
