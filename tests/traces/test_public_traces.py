"""Traces that other people's programs wrote."""

import functools
import gzip
import json
import shutil
import subprocess
import sys
from collections import Counter

import pytest

import feedrate
from feedrate.agent import spans
from feedrate.agent.errors import DataError, UsageError
from feedrate.api.trace import trace
from feedrate.traces import xplane
from tests.traces.viewer import names, of_phase, opened

XPLANE = "trace/jax_conv_mi300.xplane.pb"


@functools.cache
def summarised(path):
    return trace(path).trace


@pytest.fixture(scope="module")
def expected(shared_data):
    files = json.loads((shared_data / "expected.json").read_text())["files"]
    return {name: facts for name, facts in files.items() if name.startswith("trace/")}


def command(*words):
    line = [sys.executable, "-X", "importtime", "-m", "feedrate", "trace", *map(str, words)]
    return subprocess.run(line, capture_output=True, text=True, timeout=120, env={"COLUMNS": "80"})


def test_every_event_is_counted_and_no_wrapper_is_ranked(shared_data, expected):
    assert len(expected) >= 9
    for name, facts in expected.items():
        summary = summarised(shared_data / name)
        assert (summary.events, summary.dropped_events) == (facts["complete_events"], 0), name
        assert not any("Profiler" in each.name for each in summary.top), name
        if name.startswith("trace/tf1"):
            top = summary.top[0]
            found = {"name": top.name, "total_us": round(top.seconds * 1e6), "count": top.count}
            assert found == facts["top_op"]


@pytest.mark.parametrize(
    ("name", "share", "verdict"),
    [
        ("kineto_resnet50_workers0.pt.trace.json.gz", 0.3286, "input-bound"),
        ("kineto_resnet50_workers4.pt.trace.json.gz", 0.0042, "not-input-bound"),
        ("tf1_shuffle_batch_timeline.json", 0.971, "input-bound"),
        ("tf1_cpu_merged_5_runs.json", None, "unknown"),
        ("kineto_sampled_rank-0.json.gz", None, "unknown"),
    ],
)
def test_the_stall_share_is_the_known_one(shared_data, name, share, verdict):
    summary = summarised(shared_data / "trace" / name)
    assert (summary.stall_share, summary.verdict) == (pytest.approx(share, abs=0.0005), verdict)


@pytest.mark.parametrize("workers", [0, 4])
def test_a_real_gpus_idle_time_is_as_counted_by_the_microsecond(shared_data, workers):
    path = shared_data / f"trace/kineto_resnet50_workers{workers}.pt.trace.json.gz"
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]

    def moments(key, prefixes, skipped=0):
        spans = [each for each in events if each.get(key, "").startswith(prefixes)]
        spans.sort(key=lambda each: each["ts"])
        return {
            us for each in spans[skipped:] for us in range(each["ts"], each["ts"] + each["dur"])
        }

    steps = moments("name", "ProfilerStep#", skipped=1)
    waits = moments("name", "enumerate(DataLoader)") & steps
    idle = waits - moments("cat", ("Kernel", "Memcpy", "Memset"))
    (loop,) = summarised(path).consumers
    assert (loop.steps, loop.upper_bound) == (5, None)
    assert loop.stall_share == pytest.approx(len(idle) / len(steps))
    assert loop.host_wait_share == pytest.approx(len(waits) / len(steps))


def test_the_command_blames_the_queue_without_a_framework(shared_data, tmp_path):
    done = command(shared_data / "trace/tf1_shuffle_batch_timeline.json", "-o", tmp_path / "r.json")
    assert done.stdout.splitlines()[:2] == [
        "Input-bound: 97.1% of step time waits for input (1 step of 9.15 ms).",
        "It waits in QueueDequeueMany.",
    ]
    assert feedrate.load(tmp_path / "r.json").trace.input_op == "QueueDequeueMany"
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "msgspec" in imported
    assert not imported & {"tensorflow", "torch", "jax", "xprof"}


def test_long_kernel_names_fit_the_screen(shared_data):
    lines = command(shared_data / "trace/kineto_sampled_rank-0.json.gz").stdout.splitlines()
    assert lines[0] == "No verdict on input."
    assert max(map(len, lines)) <= 80


def test_an_xplane_file_is_read_in_parts(shared_data, expected, monkeypatch):
    monkeypatch.setattr(xplane, "PART_BYTES", 200)
    with (shared_data / XPLANE).open("rb") as file:
        events = list(xplane.read(file, XPLANE))
    assert Counter(each.plane for each in events) == +Counter(expected[XPLANE]["planes"])
    for top in expected[XPLANE]["top3"]:
        total_ns = sum(each.end_ns - each.start_ns for each in events if each.name == top["name"])
        assert total_ns / 1000 == pytest.approx(top["total_us"], abs=0.05)


def test_a_converted_xplane_file_has_the_same_summary(shared_data, tmp_path):
    before = trace(shared_data / XPLANE, converted=tmp_path / "t.json").trace
    assert "/device:GPU:7" in names(opened(tmp_path / "t.json"), "process")
    after = trace(tmp_path / "t.json").trace
    assert after.events == before.events
    for ours, theirs in zip(after.top[:5], before.top, strict=False):
        assert (ours.name, ours.seconds) == (theirs.name, pytest.approx(theirs.seconds, rel=0.01))
    with pytest.raises(UsageError, match="is a Chrome trace already"):
        trace(tmp_path / "t.json", converted=tmp_path / "again.json")


def test_a_conversion_that_is_cut_says_so(shared_data, tmp_path, monkeypatch):
    monkeypatch.setattr(spans, "MOST_SPANS", 100)
    summary = trace(shared_data / XPLANE, converted=tmp_path / "t.json").trace
    assert summary.events == 3650
    assert "100 of 3,650 spans are kept" in summary.notes[0]
    assert len(of_phase(opened(tmp_path / "t.json"), "X")) == 100


def test_a_log_folder_gives_its_latest_profile_with_every_host(shared_data, tmp_path):
    content = (shared_data / XPLANE).read_bytes()
    for name in ("2024_01/a.xplane.pb", "2024_02/a.xplane.pb", "2024_02/b.xplane.pb.gz"):
        path = tmp_path / "plugins/profile" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(content, 1) if name.endswith("gz") else content)
    summary = trace(tmp_path).trace
    assert summary.events == 2 * 3650
    assert {each.device for each in summary.devices[:2]} == {"a /host:CPU", "b /host:CPU"}
    assert "the latest of 2 profiles" in summary.notes[0]


def test_a_profile_is_never_overwritten_and_a_cut_one_is_refused(shared_data, tmp_path):
    path = shutil.copyfile(shared_data / XPLANE, tmp_path / "p")
    with pytest.raises(UsageError, match="would overwrite the source"):
        trace(path, converted=path)
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(DataError, match="cut short"):
        trace(path)
