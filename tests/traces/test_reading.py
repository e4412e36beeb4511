import gzip
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedrate.agent.errors import DataError, UsageError
from feedrate.api.trace import trace
from feedrate.traces import chrome, events, trace_files
from feedrate.traces import events as sorting


def complete(name, ts, dur, tid=1, pid=1, **more):
    return {"ph": "X", "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, **more}


def self_times(summary):
    return {each.name: round(each.seconds * 1e6, 3) for each in summary.top}


@pytest.fixture(params=[7, 150, 1 << 20])
def summarised(request, tmp_path, monkeypatch):
    """Reads in pieces of several sizes, so that a piece may end anywhere."""
    monkeypatch.setattr(trace_files, "PIECE_BYTES", request.param)
    monkeypatch.setattr(trace_files, "_HEAD_BYTES", 8)

    def summarise(content):
        (tmp_path / "t").write_bytes(content if isinstance(content, bytes) else content.encode())
        return trace(tmp_path / "t").trace

    return summarise


AWKWARD = {"list": [{"name": 1}, {"name": 2}], "text": '}, {"ph": "X"} ]'}
NESTED = [
    complete("outer", 0, 100, args=AWKWARD),
    complete("inner é", 10, 30),
    complete("outer", 200, 5.5, args=[]),
]
BARE = json.dumps(NESTED)
OBJECT = json.dumps({"devices": [{"name": "A"}], "traceEvents": NESTED, "more": [NESTED[0]] * 9})
PAIRS = [
    {"ph": "B", "name": "outer", "pid": "host", "tid": 1, "ts": 0},
    {"ph": "B", "name": "inner é", "pid": "host", "tid": "1", "ts": "10"},
    {"ph": "E", "pid": "host", "tid": 1, "ts": 40},
    {"ph": "E", "pid": "host", "tid": 1, "ts": 100},
    complete("outer", 200, "5.5", pid="host"),
]
FORMS = {
    "object": OBJECT,
    "indented": json.dumps({"traceEvents": NESTED}, indent=2).replace("\n", "\r\n"),
    "bare array": BARE,
    "open array": BARE[:-1],
    "open array after a comma": BARE[:-1] + ",\n",
    "comma before the bracket": BARE[:-1] + ",]",
    "gzip": gzip.compress(OBJECT.encode()),
    "two gzip members": gzip.compress(BARE[:50].encode()) + gzip.compress(BARE[50:].encode()),
    "byte-order mark": json.dumps(NESTED, ensure_ascii=False).encode("utf-8-sig"),
    "newline first": "\n" + OBJECT,
    "pairs": json.dumps(PAIRS),
    "pairs backwards": json.dumps(PAIRS[::-1]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_self_times(summarised, form):
    summary = summarised(FORMS[form])
    assert self_times(summary) == {"outer": 75.5, "inner é": 30}
    assert (summary.events, summary.dropped_events, summary.notes) == (3, 0, [])


def around(damaged, last=False):
    good = [json.dumps(complete("good", 10 * n, 1), indent=1).encode() for n in range(8)]
    parts = [*good, damaged] if last else [*good[:4], damaged, *good[4:]]
    return b'{"traceEvents": [\n' + b",\n".join(parts) + b'\n], "traceName": "C:\\x"}'


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(
    ("fields", "name"),
    [
        (rb'"name": "C:\users\me\a.py(3)"', r"C:\users\me\a.py(3)"),
        (rb'"name": "C:\data\"', "C:\\data\\"),
        (b'"name": "N/A", "args": {"occupancy": N/A, "x": -nan}', "N/A"),
        (b'"name": "a\xff\x01b"', "a\ufffd\x01b"),
    ],
    # pytest puts the id in a variable, and an odd variable's value is hidden wherever it recurs.
    ids=["backslashes", "last-backslash", "bare-words", "invalid-bytes"],
)
def test_what_pytorch_has_written_wrongly_is_repaired(summarised, fields, name, last):
    damaged = b'{"ph": "X", %s, "pid": 1, "tid": 1, "ts": 500, "dur": 2}' % fields
    summary = summarised(around(damaged, last))
    assert self_times(summary) == {"good": 8, name: 2}
    assert summary.dropped_events == 0
    assert not any("cut short" in note for note in summary.notes)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(
    "damaged",
    [
        b'{"ph": "X", "name": "say "hi"", "ts": 1, "dur": 2}',
        b'{"ph": "X", "name": "no end, "ts": 1, "dur": 2}',
        b'{"ph": "X", "name": "a", "ts": 1, "dur": N/A}',
        b'{"ph": "X", "name": "a", "ts": NaN, "dur": 1}',
        b'{"ph": "X", "name": "a", "ts": 1, "dur": -1}',
        b'{"ph": "X", "name": "a", "ts": 1e300, "dur": 1e300}',
        b'{"ph": "X", "name": "a", "ts": 1, "dur": 1, "tid": {}}',
        b'{"ph": "B", "name": "never ends", "ts": 1}',
        b"17",
    ],
)
def test_a_lost_event_costs_only_itself_and_is_counted(summarised, damaged, last):
    summary = summarised(around(damaged, last))
    assert (self_times(summary), summary.dropped_events) == ({"good": 8}, 1)
    (note,) = summary.notes
    assert "dropped" in note


def test_a_file_that_is_cut_anywhere_keeps_its_whole_events_and_says_so(summarised):
    parts = [json.dumps(complete("a", 10 * n, 1, args={"dims": [[1], {}]})) for n in range(3)]
    text = f'{{"traceEvents": [{", ".join(parts)}'
    for end in range(text.index(parts[1]), len(text), 2):
        summary = summarised(text[:end])
        assert summary.events == sum(part in text[:end] for part in parts)
        assert "The file is cut short" in summary.notes[-1]


def test_a_cut_gzip_stream_keeps_what_came_before(summarised):
    packed = gzip.compress(json.dumps([complete("a", n, 1) for n in range(300)]).encode())
    summary = summarised(packed[:-100])
    assert 200 < summary.events < 300
    assert "The gzip stream is cut short." in summary.notes


def test_text_without_any_boundary_is_not_held_in_memory(monkeypatch):
    monkeypatch.setattr(chrome, "LONGEST_EVENT", 1000)
    stream = chrome.EventStream(iter(['[{"name": "', *["x" * 100] * 100]))
    assert stream.find_array()
    assert max(len(stream._text) for _ in stream.batches()) <= 1000


@pytest.mark.parametrize("content", ["[]", '{"traceEvents": [{"ph": "M", "name": "x"}]}'])
def test_a_trace_of_only_metadata_has_no_verdict(summarised, content):
    summary = summarised(content)
    assert (summary.events, summary.stall_share, summary.verdict) == (0, None, "unknown")
    assert "no timed events" in summary.reason


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"step,loss\n1,0.5\n", "neither a Chrome trace"),
        ("[]".encode("utf-16"), "is UTF-16 text"),
        ("[]".encode("utf-16-le"), "JSON in UTF-8"),
        (b'{"loss": [1, 2]}', 'no "traceEvents"'),
        (b"[1, 2, 3]", "no event in it"),
        (b'[{"id": 1}]', "no event in it"),
        (b'{"traceEvents": [{"ph": "X", "na', "no event in it"),
        (b'{"format": "feedrate-run"}', "is a saved run"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\x1f\x8b\x08" + b"\xff" * 20, "damaged gzip"),
        (b"\n\x7f\x08\x01", "damaged XPlane"),
    ],
)
def test_what_is_no_trace_is_named(tmp_path, content, message):
    (tmp_path / "t").write_bytes(content)
    with pytest.raises(DataError, match=message):
        trace(tmp_path / "t")


def test_a_folder_must_hold_one_trace(tmp_path):
    with pytest.raises(DataError, match="holds no trace"):
        trace(tmp_path)
    (tmp_path / "a.pt.trace.json").write_text(BARE)
    assert trace(tmp_path).trace.events == 3
    (tmp_path / "b.pt.trace.json").write_text(BARE)
    with pytest.raises(UsageError, match="holds 2 traces"):
        trace(tmp_path)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 40), st.integers(0, 20)), max_size=19))
def test_self_time_is_the_same_in_any_order_and_through_the_disk(tmp_path_factory, timed):
    timed = list({(tid, ts): (tid, ts, dur) for tid, ts, dur in timed}.values())
    expected = {str(span): 0 for span in timed}
    for tid in range(3):
        for moment in range(60):
            if held := [s for s in timed if s[0] == tid and s[1] <= moment < s[1] + s[2]]:
                expected[str(max(held))] += 1
    epoch_us = 1_700_000_000_000_000
    written = [complete(str(span), epoch_us + span[1], span[2], span[0]) for span in timed]
    random.Random(0).shuffle(written)
    path = tmp_path_factory.getbasetemp() / "shuffled.json"
    path.write_text(json.dumps(written))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sorting, "RUN_ROWS", 4)
        summary = trace(path).trace
    assert self_times(summary) == expected
    assert sum(each.seconds for each in summary.threads) == pytest.approx(
        sum(expected.values()) / 1e6
    )


def test_endless_names_are_pooled_but_waits_still_count(summarised, monkeypatch):
    monkeypatch.setattr(events, "NAMES_BYTES", 0)
    written = [complete(f"op {n}", n, 1) for n in range(5)]
    written += [complete("ProfilerStep#1", 0, 100), complete("enumerate(DataLoader)#x", 50, 25)]
    summary = summarised(json.dumps(written))
    assert self_times(summary) == {"op 0": 1, "(other names)": 4, "enumerate(DataLoader)#x": 25}
    assert summary.stall_share == 0.25
