"""Write a Chrome trace that Perfetto opens without dropping anything."""

import contextlib
import gzip
import json
import os
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from feedrate.agent.spans import Activity, Span, bounded
from feedrate.agent.version import VERSION
from feedrate.model import output_file
from feedrate.model.secrets.redaction import redact_text

GENERATOR = "feedrate"

# The format counts microseconds. An eighth of one is exact in binary and in nanoseconds, so no
# viewer's rounding can push a span past its parent's end.
_TICKS_PER_MICROSECOND = 8
# An overlap of up to a microsecond is two readings of one moment, and is trimmed.
_SLACK_TICKS = _TICKS_PER_MICROSECOND
_LONGEST_NAME = 200
_START = f'{{"otherData":{{"generator":"{GENERATOR}"'.encode()


def _is_own(head: bytes, _tail: bytes) -> bool:
    with contextlib.suppress(zlib.error):
        head = zlib.decompressobj(wbits=31).decompress(head, len(_START))
    return head.startswith(_START)


KIND = output_file.Kind("trace", _is_own)


class _Slice(NamedTuple):
    pid: int
    tid: int
    start: int
    end: int


def write(path: str | os.PathLike[str], activity: Activity) -> list[str]:
    """Write all of it or nothing, gzipped if the name ends in .gz. Returns what was left out."""
    activity = bounded(activity)
    activity = replace(activity, notes=list(map(redact_text, activity.notes)))
    about = {"generator": GENERATOR, "version": VERSION, "notes": activity.notes}
    encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
    events = ",\n".join(map(encode, _Layout(activity).events()))
    content = f'{{"otherData":{encode(about)},"traceEvents":[\n{events}\n]}}\n'.encode()
    if os.fspath(path).endswith(".gz"):
        content = gzip.compress(content, compresslevel=3)
    output_file.write(path, content, KIND)
    return activity.notes


class _Layout:
    """Numbers for the processes and threads, and a place for each span at which it nests."""

    def __init__(self, activity: Activity) -> None:
        self._activity = activity
        self._origin_seconds = min(
            [span.start_seconds for span in activity.spans]
            + [min(counter.seconds) for counter in activity.counters if counter.seconds],
            default=0.0,
        )
        names = [each.process for each in activity.spans] + [c.process for c in activity.counters]
        self._pids = {name: pid for pid, name in enumerate(dict.fromkeys(names), 1)}
        self._threads: list[tuple[int, str]] = []
        self._slices: dict[int, _Slice] = {}
        by_thread: dict[tuple[str, str], list[int]] = {}
        for index, span in enumerate(activity.spans):
            by_thread.setdefault((span.process, span.thread), []).append(index)
        for (process, thread), indices in by_thread.items():
            self._place(self._pids[process], thread, indices)

    def events(self) -> Iterator[dict[str, Any]]:
        for name, pid in self._pids.items():
            yield from _naming("process", name, pid, {"pid": pid})
        for number, (pid, name) in enumerate(self._threads):
            yield from _naming("thread", name, number, {"pid": pid, "tid": self._tid(number)})
        for note in self._activity.notes:
            yield {"ph": "i", "s": "g", "name": note, "pid": 1, "tid": 1, "ts": 0}
        for index, placed in self._slices.items():
            yield _complete(self._activity.spans[index], placed)
        for number, flow in enumerate(self._activity.flows, 1):
            source, target = self._slices[flow.source], self._slices[flow.target]
            if source.start < target.start:
                arrow = {"name": _short(flow.name), "cat": "data", "id": number}
                yield {"ph": "s", **arrow, **_start(source)}
                yield {"ph": "f", "bp": "e", **arrow, **_start(target)}
        for counter in self._activity.counters:
            head = {"ph": "C", "name": _short(counter.name), "pid": self._pids[counter.process]}
            for seconds, value in zip(counter.seconds, counter.values, strict=True):
                ts = self._ticks(seconds) / _TICKS_PER_MICROSECOND
                yield {**head, "ts": ts, "args": {"value": value}}

    def _ticks(self, seconds: float) -> int:
        return round((seconds - self._origin_seconds) * 1e6 * _TICKS_PER_MICROSECOND)

    def _tid(self, number: int) -> int:
        """Perfetto takes thread ids to be unique in the file, and to share the processes' range."""
        return len(self._pids) + 1 + number

    def _place(self, pid: int, thread: str, indices: list[int]) -> None:
        """Perfetto drops a span that half overlaps another, so such a span gets another row."""
        timed = []
        for index in indices:
            span = self._activity.spans[index]
            start = self._ticks(span.start_seconds)
            timed.append((start, -self._ticks(span.start_seconds + span.seconds), index))
        first_row = len(self._threads)
        rows: list[list[tuple[int, int]]] = []
        for start, minus_end, index in sorted(timed):
            fits = ((row, _fit(stack, start, -minus_end)) for row, stack in enumerate(rows))
            row, times = next(((row, times) for row, times in fits if times), (len(rows), None))
            if times is None:
                times = start, -minus_end
                rows.append([])
                self._threads.append((pid, f"{thread} ({row + 1})" if row else thread))
            rows[row].append(times)
            self._slices[index] = _Slice(pid, self._tid(first_row + row), *times)


def _fit(stack: list[tuple[int, int]], start: int, end: int) -> tuple[int, int] | None:
    """The times with which a span nests among a row's open spans, if it can."""
    for depth in range(len(stack), 0, -1):
        open_start, open_end = stack[depth - 1]
        if open_end <= start or (open_end < end and open_end - start <= _SLACK_TICKS):
            start = max(start, open_end)
        elif end - open_end <= _SLACK_TICKS:
            del stack[depth:]
            start = max(start, open_start)
            return start, max(start, min(end, open_end))
        else:
            return None
    stack.clear()
    return start, end


def _naming(kind: str, name: str, order: int, ids: dict[str, int]) -> Iterator[dict[str, Any]]:
    yield {"ph": "M", "name": f"{kind}_name", **ids, "args": {"name": _short(redact_text(name))}}
    yield {"ph": "M", "name": f"{kind}_sort_index", **ids, "args": {"sort_index": order}}


def _complete(span: Span, placed: _Slice) -> dict[str, Any]:
    event = {"ph": "X", "name": _short(span.name), "cat": _short(span.category), **_start(placed)}
    event["dur"] = (placed.end - placed.start) / _TICKS_PER_MICROSECOND
    if span.detail:
        event["args"] = {"detail": _short(span.detail)}
    return event


def _start(placed: _Slice) -> dict[str, Any]:
    return {"pid": placed.pid, "tid": placed.tid, "ts": placed.start / _TICKS_PER_MICROSECOND}


def _short(name: str) -> str:
    """Also without the lone surrogates of an undecodable file name, which stop Perfetto."""
    if not name.isascii():
        name = name.encode(errors="replace").decode()
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."
