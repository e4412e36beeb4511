"""Find the lines that a sampler cannot stop at, although they take long.

The interpreter gives up the GIL only at calls and at the end of a loop's turn. The time of
`key in long_list` or `a + b` would therefore go to whichever later line next does one of those.
The census times such lines, and notes where a sample of them lands.
"""

from __future__ import annotations

import random
import time
from types import CodeType, FrameType
from typing import Any

from ..user_code import instructions

# Below this, the sampler's own delay is as large.
LONG_SECONDS = 150e-6
_MOST_LINES = 2000

# By the code and line at which a sample lands: the long line's spot and seconds, and its own.
_landings: dict[tuple[CodeType, int], tuple[Any, float, float]] = {}
_random = random.Random(0)


def forget() -> None:
    _landings.clear()


def origin(innermost: FrameType) -> Any:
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


class LineTimer:
    """One thread's. It follows the first few lines that each function runs."""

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
            if spot is not None and seconds > LONG_SECONDS:
                self._long = spot, seconds
            else:
                _land(code, line, self._long, seconds)
            lands = lands or spot is None
        if lands:
            self._long = None


def _lines_with_calls(code: CodeType) -> set[int]:
    calls = ("CALL", "FOR_ITER", "BEFORE_WITH")
    return {line for line, each in instructions(code) if line and each.opname.startswith(calls)}
