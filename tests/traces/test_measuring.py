"""`measure --trace`, on real engines and pipelines."""

from functools import partial
from pathlib import Path

import pytest

import feedrate
from feedrate.agent.errors import UsageError
from feedrate.api.generate import generate
from feedrate.api.trace import trace
from feedrate.model.run import UnsavedRunError
from feedrate.runners.runner import TrialFailedError
from feedrate.timing import tracer
from feedrate.timing.goal import Goal
from tests.traces.viewer import names, of_phase, opened

ENGINES = ["native", "tf-data", "tf-queue", "torch"]
QUICK = {"steps": 5, "step_time": "2ms", "budget": "120s"}


@pytest.fixture(scope="module", autouse=True)
def _short():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("feedrate.api.measure.Goal", partial(Goal, most_trials=1))
        patch.setattr(tracer, "SECONDS", 0.3)
        yield


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traced") / "records"
    generate("sparse-tfrecord", folder, records=3000, ids_per_record=4)
    return folder


@pytest.fixture(scope="module")
def swept(records):
    path = records.with_name("sweep.json")
    settings = {"engine": ENGINES, "min_after_dequeue": 0, "capacity": 32}
    run = feedrate.measure(records, settings=settings, trace=path, **QUICK)
    assert [result.reason for result in run.results] == [None] * len(ENGINES)
    assert [len(result.trials) for result in run.results] == [1] * len(ENGINES)
    return path


def of_case(path, case):
    events = opened(path)
    named = [each for each in events if each["name"] == "process_name"]
    pids = {each["pid"] for each in named if each["args"]["name"].startswith(f"{case}: ")}
    return [each for each in events if each["pid"] in pids]


def spans(events, name):
    return [each for each in of_phase(events, "X") if each["name"] == name]


def lies_in(inner, outers, slack_us=200):
    return any(
        outer["ts"] - slack_us <= inner["ts"] <= outer["ts"] + outer["dur"] + slack_us
        for outer in outers
    )


@pytest.mark.parametrize(
    ("engine", "work", "counter"),
    [
        ("native", "decode", "queue:decoded"),
        ("tf-data", "ParseExampleV2", "memory_bytes"),
        ("tf-queue", "fill shuffle_batch_join", "queue:shuffle"),
        ("torch", "read", "queue:ready"),
    ],
)
def test_each_engine_shows_its_work_and_reads_back_its_own_share(swept, engine, work, counter):
    events = of_case(swept, f"engine={engine}")
    assert spans(events, work)
    assert counter in {each["name"] for each in of_phase(events, "C")}
    waited, stepped = (sum(e["dur"] for e in spans(events, name)) for name in ("wait", "step"))
    shares = {
        each.name.partition(":")[0]: each.stall_share for each in trace(swept).trace.consumers
    }
    assert shares[f"engine={engine}"] == pytest.approx(waited / (waited + stepped))


def test_a_dataloaders_workers_are_processes_of_their_own(swept):
    assert any("worker" in name for name in names(of_case(swept, "engine=torch"), "process"))


def test_every_session_step_has_its_ops_and_arrows_on_the_consumers_clock(swept):
    events = of_case(swept, "engine=tf-queue")
    waits = spans(events, "wait") + spans(events, "first item")
    dequeues, parses = spans(events, "QueueDequeueUpToV2"), spans(events, "ParseExampleV2")
    assert len(dequeues) >= len(waits) > 1
    assert all(lies_in(each, waits) for each in dequeues)
    tips = {each["ts"] for each in of_phase(events, "f") if each["name"] == "shuffle_batch_join"}
    assert tips == {each["ts"] for each in parses}


def test_the_profilers_events_are_on_the_consumers_clock(swept):
    events = of_case(swept, "engine=tf-data")
    waits = spans(events, "wait") + spans(events, "first item")
    fetches = spans(events, "Iterator::Root")
    assert len(fetches) >= len(waits)
    assert all(lies_in(each, waits, 1000) for each in fetches)


PIPELINES = """
import itertools
import time

def numbers():
    yield from itertools.count()

def sleepy():
    while True:
        yield time.sleep(0.004) or 1

def squares():
    import tensorflow as tf

    return tf.data.Dataset.range(10_000).map(tf.square).batch(4)
"""


@pytest.fixture
def pipelines(tmp_path):
    (tmp_path / "pipelines.py").write_text(PIPELINES)
    return tmp_path / "pipelines.py"


def test_a_pipeline_too_fast_to_trace_whole_says_so(tmp_path, pipelines, monkeypatch):
    monkeypatch.setattr(tracer, "SECONDS", 2.0)
    run = feedrate.measure(f"{pipelines}:numbers", steps=50, trace=tmp_path / "t.json")
    waits = spans(opened(tmp_path / "t.json"), "wait")
    assert any(each.code == "trace" for each in run.results[0].warnings) == (len(waits) >= 10_000)


@pytest.mark.parametrize(("name", "stage"), [("sleepy", "sleepy"), ("squares", "Iterator::Root")])
def test_a_pipeline_is_traced_at_the_steps_pace(tmp_path, pipelines, name, stage):
    feedrate.measure(f"{pipelines}:{name}", trace=tmp_path / "t.json", **QUICK)
    events = opened(tmp_path / "t.json")
    assert any(stage in each["name"] for each in events)
    waited, stepped = (sum(e["dur"] for e in spans(events, name)) for name in ("wait", "step"))
    assert stepped > 1000 * len(spans(events, "step")) > 0
    share = trace(tmp_path / "t.json").trace.stall_share
    assert share == pytest.approx(waited / (waited + stepped))


def test_petastorms_threads_and_session_steps_are_shown(tmp_path):
    python = Path(__file__).parents[2] / ".venv-petastorm/bin/python"
    if not python.exists():
        pytest.skip("needs Petastorm's environment: run `make petastorm-env`")
    generate("petastorm", tmp_path / "rows", records=200, rows="scalars")
    settings = {"engine": "petastorm", "read_method": "tf"}
    path = tmp_path / "t.json"
    feedrate.measure(tmp_path / "rows", settings=settings, python=python, trace=path, **QUICK)
    assert {"read and decode a row group", "PyFunc", "step"} <= {e["name"] for e in opened(path)}


def test_a_bad_place_for_the_trace_is_refused_before_measuring(records, tmp_path):
    shard = next(records.glob("*.tfrecord*"))
    for place, message in [
        (shard, "would overwrite the source"),
        (tmp_path / "run.json", "both name"),
        (tmp_path, "it is a folder"),
    ]:
        with pytest.raises(UsageError, match=message):
            feedrate.measure(records, trace=place, output=tmp_path / "run.json")
    assert not (tmp_path / "run.json").exists()


def test_a_failed_trace_is_an_error_that_loses_no_measurement(records, tmp_path, monkeypatch):
    def fail(*_):
        raise TrialFailedError("it was killed.")

    monkeypatch.setattr(tracer, "_activity", fail)
    with pytest.raises(UnsavedRunError, match=r"was not written.*it was killed"):
        feedrate.measure(records, trace=tmp_path / "t.json", output=tmp_path / "run.json", **QUICK)
    assert feedrate.load(tmp_path / "run.json").results[0].status == "ok"
    assert not (tmp_path / "t.json").exists()
