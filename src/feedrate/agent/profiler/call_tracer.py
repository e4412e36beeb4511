"""Trace calls for a short while, to learn what no sample shows.

That is each stage's calls, the size of its outputs, and the lines that a sampler cannot stop at.
Tracing slows Python code unevenly, so no stage is timed here.
"""

from __future__ import annotations

import contextlib
import random
import sys
import time
from types import CodeType, FrameType
from typing import Any

from ..items.sizes import rough_size_bytes
from ..user_code import instructions
from .stacks import code_of, locate
from .stage import FETCH, Stage
from .state import COUNTING, STARTING, STATE, Member, place_of
from .transforms import CALL_NAMES

_SIZED_OUTPUTS = 4
# Past this a function is a tiny helper, which tracing would slow a hundredfold.
_MOST_CALLS = 50_000
# A library's function that has opened no stage in this many calls is taken to open none.
_CHANCES = 200
# Fewer inputs than this before a first output are a batch or a read-ahead, and no buffer.
_SMALLEST_BUFFER = 32
_WATCHED_OUTPUTS = 3
_SOURCES = ("__getitem__", "__getitems__", "__iter__", "__next__")
# For a line that takes less, the sampler's own delay is as large.
_LONG_SECONDS = 150e-6
_MOST_LINES = 2000

# By the code and line at which a sample lands: the long line's spot and seconds, and its own.
_landings: dict[tuple[CodeType, int], tuple[Any, float, float]] = {}
_random = random.Random(0)


class _Call:
    __slots__ = ("code", "counted", "frame", "inputs", "is_fetcher", "stage")

    def __init__(self, frame: FrameType, code: Any, stage: Stage | None, counted: bool) -> None:
        self.frame, self.code, self.stage, self.counted = frame, code, stage, counted
        self.is_fetcher = code.has_several_stages
        self.inputs: dict[int, int] = {}


class Tracer:
    """One thread's. Counts are by stage and function, and the busiest function is the stage's."""

    def __init__(self, member: Member) -> None:
        self._member = member
        self._lines = _LineTimer(lambda frame: locate(frame, member.boundary, False))
        self._calls: list[_Call] = []
        self._counts: dict[tuple[Stage, str], int] = {}
        self._batch: dict[tuple[Stage, str], int] | None = None
        self._typical = False
        self._entries: dict[int, int] = {}
        # Functions that are passed over at once, by id.
        self._dull: dict[int, CodeType] = {}
        self._outputs: dict[tuple[Stage, str], list[dict[int, int]]] = {}

    def attach(self) -> None:
        if sys.gettrace() is None:  # and not a debugger's or coverage's
            self._calls.clear()
            sys.settrace(self._on_call)

    def detach(self) -> None:
        if sys.gettrace() == self._on_call:
            sys.settrace(None)
        self._calls.clear()
        self._batch = None

    def report(self) -> None:
        counts, self._counts = self._counts, {}
        self._note(counts, "in_window")

    def end_batch(self, made: bool) -> None:
        counts, self._batch = self._batch, None
        if counts is not None and made and self._typical:
            self._note(counts, "in_batches")
            STATE.note(self._member.loader, "add", ("batches",), {"counted": 1})

    def _note(self, counts: dict[tuple[Stage, str], int], name: str) -> None:
        for key, count in list(counts.items()):
            STATE.note(self._member.loader, "add", ("calls", *key), {name: count})

    def _on_call(self, frame: FrameType, event: str, value: Any) -> Any:
        try:
            if STATE.mode not in (STARTING, COUNTING):
                self.detach()
                return None
            if self._lines.is_timing:
                self._lines.called()
            if id(frame.f_code) in self._dull or (call := self._begin(frame)) is None:
                return None
            self._calls.append(call)
            frame.f_trace_lines = call.code.is_users and self._lines.wants(frame.f_code)
            return self._on_event
        except Exception:
            self.detach()
            return None

    def _begin(self, frame: FrameType) -> _Call | None:
        code, name = code_of(frame), frame.f_code.co_name
        outer = self._calls[-1] if self._calls else None
        stage = self._stage_of(outer)
        opened = None if code.is_overhead else code.opens(frame, stage)
        # The fetcher's own frame spans two stages. What it calls stands for them.
        from_fetcher = outer is not None and outer.is_fetcher and outer.frame is frame.f_back
        in_fetch = stage == FETCH and name in _SOURCES
        counted = bool(opened or from_fetcher or (in_fetch and (code.is_users or code.is_datasets)))
        entries = self._entries[id(code)] = self._entries.get(id(code), 0) + 1
        if not counted and (not code.is_users or name.startswith("<")):
            if entries > _CHANCES and not code.rule and name not in (*_SOURCES, *CALL_NAMES):
                self._dull[id(frame.f_code)] = frame.f_code
            return None
        if entries > _MOST_CALLS and code.is_users and not (code.iterates or in_fetch) and outer:
            self._dull[id(frame.f_code)] = frame.f_code
            if opened:
                STATE.note(self._member.loader, "most", ("stage", opened), {"uncounted": 1})
            return None
        return _Call(frame, code, opened or stage, counted)

    def _stage_of(self, call: _Call | None) -> Stage | None:
        if call and call.is_fetcher:
            call.stage = call.code.rule(call.frame, None)
        return call.stage if call else None

    def _on_event(self, frame: FrameType, event: str, value: Any) -> Any:
        if STATE.mode not in (STARTING, COUNTING):
            self.detach()
        elif self._calls and self._calls[-1].frame is frame:
            with contextlib.suppress(Exception):
                if event == "line":
                    self._lines.line(frame)
                elif event == "return":
                    call = self._calls.pop()
                    self._lines.returned(frame)
                    self._returned(call, value)
        return None

    def _returned(self, call: _Call, value: Any) -> None:
        if value is None and call.code.iterates:
            return
        if self._calls:
            inputs = self._calls[-1].inputs
            inputs[id(call.code)] = inputs.get(id(call.code), 0) + 1
        if not call.counted or call.stage is None:
            return
        key = call.stage, call.code.function.made_at
        counts = self._batch
        if counts is None and STATE.mode == COUNTING:
            counts = self._counts
        if counts is not None:
            counts[key] = counts.get(key, 0) + 1
        outputs = self._outputs.setdefault(key, [])
        if len(outputs) < _SIZED_OUTPUTS:
            outputs.append(call.inputs)
            self._describe(key, outputs, value, call.code.iterates)

    def _describe(
        self, key: Any, outputs: list[dict[int, int]], value: Any, iterates: bool
    ) -> None:
        loader, group = self._member.loader, self._member.group
        figures = {"earliness": -time.perf_counter(), "iterates": iterates}
        if iterates and len(outputs) == _WATCHED_OUTPUTS:
            figures["buffer"] = buffered(outputs[0], outputs[1:])
            figures["inputs"] = min(max(each.values(), default=0) for each in outputs)
        STATE.note(loader, "most", ("stage", key[0]), figures)
        STATE.note(loader, "most", ("runs", key[0], place_of(group)), {"seen": 1})
        if (size := rough_size_bytes(value)) is not None:
            STATE.note(loader, "add", ("calls", *key), {"sized": 1, "bytes": size})


def buffered(first: dict[int, int], later: list[dict[int, int]]) -> int:
    """The inputs that a stage took for its first output, if it took far fewer for the next ones.

    Each dict counts the calls of each function that the stage made for one output.
    """
    for source, count in sorted(first.items(), key=lambda pair: -pair[1]):
        again = max(each.get(source, 0) for each in later)
        # A function that is called often once, and then gives way to others, was setting up.
        if count >= max(_SMALLEST_BUFFER, 8 * again) and (again or not any(later)):
            return count
    return 0


def attach(member: Member) -> Tracer | None:
    if STATE.mode not in (STARTING, COUNTING):
        return None
    tracer: Tracer = member.tracer or Tracer(member)
    member.tracer = tracer
    tracer.attach()
    return tracer


def begin_batch(typical: bool) -> Tracer | None:
    """Count one DataLoader batch by itself, since workers run ahead of the consumer."""
    member = STATE.working()
    tracer = attach(member) if member else None
    if tracer and sys.gettrace() == tracer._on_call:
        tracer._batch, tracer._typical = {}, typical
    return tracer


def forget() -> None:
    _landings.clear()


def long_line_before(innermost: FrameType) -> Any:
    """The spot of a long line that has just run, as often as a sample here is due to it."""
    if not _landings:
        return None
    is_entering = innermost.f_lineno == innermost.f_code.co_firstlineno
    frame = (innermost.f_back if is_entering else None) or innermost
    spot, long, own = _landings.get((frame.f_code, frame.f_lineno), (None, 0.0, 0.0))
    return spot if _random.random() * (long + own) < long else None


def _land(code: CodeType, line: int, long: tuple[Any, float] | None, own: float) -> None:
    if long or (code, line) in _landings:
        before = _landings.get((code, line), (None, 0.0, 0.0))
        spot, seconds = long or (before[0], 0.0)
        _landings[code, line] = spot, before[1] + seconds, before[2] + own


class _LineTimer:
    """Finds the lines of one thread that a sampler cannot stop at, although they take long.

    The interpreter gives up the GIL only at calls and at the end of a loop's turn. The time of
    `key in long_list` or `a + b` would therefore go to whichever later line next does one of those.
    So the first few lines that each function runs are timed, and where their samples land is noted.
    """

    def __init__(self, locate: Any) -> None:
        self._locate = locate
        self.is_timing = False
        self._calling: dict[CodeType, set[int]] = {}
        self._left: dict[CodeType, int] = {}
        # The line that is running, with its start; and a long one whose sample has yet to land.
        self._running: tuple[CodeType, int, Any, float] | None = None
        self._long: tuple[Any, float] | None = None

    def wants(self, code: CodeType) -> bool:
        return self._left.get(code, _MOST_LINES) > 0

    def called(self) -> None:
        """A Python function starts, at which a sample can land."""
        self._end_line(lands=True)
        self.is_timing = False

    def returned(self, frame: FrameType) -> None:
        self._end_line()
        if self._long and (caller := frame.f_back):
            _land(caller.f_code, caller.f_lineno, self._long, 0.0)

    def line(self, frame: FrameType) -> None:
        self._end_line()
        code, line = frame.f_code, frame.f_lineno
        self._left[code] = self._left.get(code, _MOST_LINES) - 1
        if self._left[code] <= 0:
            frame.f_trace_lines = False
            return
        if code not in self._calling:
            self._calling[code] = _lines_with_calls(code)
        spot = None if line in self._calling[code] else self._locate(frame)
        self.is_timing = True
        self._running = code, line, spot, time.thread_time()

    def _end_line(self, lands: bool = False) -> None:
        running, self._running = self._running, None
        if running:
            code, line, spot, began = running
            seconds = time.thread_time() - began
            if spot is not None and seconds > _LONG_SECONDS:
                self._long = spot, seconds
            else:
                _land(code, line, self._long, seconds)
            lands = lands or spot is None
        if lands:
            self._long = None


def _lines_with_calls(code: CodeType) -> set[int]:
    calls = ("CALL", "FOR_ITER", "BEFORE_WITH")
    return {line for line, each in instructions(code) if line and each.opname.startswith(calls)}
