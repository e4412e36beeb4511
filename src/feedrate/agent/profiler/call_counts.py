"""Count each stage's calls and size its outputs, by tracing calls for a short while.

Tracing slows Python code unevenly, so no stage is timed here.
"""

from __future__ import annotations

import contextlib
import sys
import time
from types import CodeType, FrameType
from typing import Any

from ..items.rough_sizes import size_bytes
from .chains import CALL_NAMES
from .long_steps import LineTimer
from .stage import Stage
from .state import COUNTING, STARTING, STATE, Member, place_of

_SIZED_OUTPUTS = 4
# Past this a function is a tiny helper, which tracing would slow a hundredfold.
_MOST_CALLS = 50_000
# A library's function that has opened no stage in this many calls is taken to open none.
_CHANCES = 200
# Fewer inputs than this before a first output are a batch or a read-ahead, and no buffer.
_SMALLEST_BUFFER = 32
_WATCHED_OUTPUTS = 3
_SOURCES = ("__getitem__", "__getitems__", "__iter__", "__next__")


class _Call:
    __slots__ = ("code", "counted", "frame", "inputs", "is_fetcher", "stage")

    def __init__(self, frame: FrameType, code: Any, stage: Stage | None, counted: bool) -> None:
        self.frame, self.code, self.stage, self.counted = frame, code, stage, counted
        self.is_fetcher = code.rule is not None and frame.f_code.co_name == "fetch"
        self.inputs: dict[int, int] = {}


class Census:
    """One thread's. Counts are by stage and function, and the busiest function is the stage's."""

    def __init__(self, member: Member) -> None:
        # `stacks` imports this module, through the DataLoader's hooks.
        from .stacks import code_of, locate

        self._code_of = code_of
        self._member = member
        self._lines = LineTimer(lambda frame: locate(frame, member.boundary, False))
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
        code, name = self._code_of(frame), frame.f_code.co_name
        outer = self._calls[-1] if self._calls else None
        stage = self._stage_of(outer)
        opened = None if code.is_probe else code.opens(frame, stage)
        # The fetcher's own frame spans two stages. What it calls stands for them.
        from_fetcher = outer is not None and outer.is_fetcher and outer.frame is frame.f_back
        in_fetch = stage is not None and stage.name == "fetch" and name in _SOURCES
        counted = bool(opened or from_fetcher or (in_fetch and (code.is_users or code.in_torch)))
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
        if (size := size_bytes(value)) is not None:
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


def attach(member: Member) -> Census | None:
    if STATE.mode not in (STARTING, COUNTING):
        return None
    census: Census = member.census or Census(member)
    member.census = census
    census.attach()
    return census


def begin_batch(typical: bool) -> Census | None:
    """Count one DataLoader batch by itself, since workers run ahead of the consumer."""
    member = STATE.working()
    census = attach(member) if member else None
    if census and sys.gettrace() == census._on_call:
        census._batch, census._typical = {}, typical
    return census
