"""Split the time of the serial run into each stage's CPU time and its time blocked.

No clock tells how a native op spent its time, but the process's totals do, as only one stage works
at a time. A busy machine mostly delays the hand-over of a call to a pool thread, so that is taken
from the quicker calls, and the ops share the CPU time that is left.
"""

from collections import defaultdict
from dataclasses import dataclass

from ....profile import LineCost
from ..graph import origins, traits
from ..graph.plan import Stage
from .labels import Place
from .python_calls import Calls, Sampled
from .runs import SerialRun

_MOST_LINES = 5
_LEAST_LINE_SHARE = 0.02


@dataclass(frozen=True)
class Split:
    cpu_seconds: float = 0.0
    blocked_seconds: float = 0.0
    gil_seconds: float | None = 0.0


@dataclass(frozen=True)
class _Native:
    """A stage's seconds outside Python."""

    calling: float
    working: float
    # The part of `working` in ops that read files.
    reading: float


def undisturbed(seconds: list[float]) -> float:
    """Of times that would be alike on a quiet machine, the lower quartile."""
    return sorted(seconds)[len(seconds) // 4]


class Work:
    def __init__(self, run: SerialRun) -> None:
        self._python, self._totals = run.python, run.watched.totals
        self._native = {stage: self._native_of(stage) for stage in run.watched.plan.stages}
        usage, native = run.watched.window.usage, self._native.values()
        python = [calls.spent for calls in run.python.values()]

        asleep = usage.seconds - usage.cpu_seconds - (usage.core_wait_seconds or 0.0)
        asleep -= sum(spent.blocked_seconds for spent in python)
        reading = sum(each.reading for each in native)
        self._blocked_share = min(1.0, max(0.0, asleep) / reading) if reading else 0.0

        left = usage.cpu_seconds - sum(spent.cpu_seconds for spent in python)
        left -= sum(each.calling for each in native)
        working = sum(each.working for each in native) - reading * self._blocked_share
        least = 1 / (1 + usage.wait_per_cpu_second)
        self._running_share = min(1.0, max(least, left / working)) if working > 0 else 1.0

    def split(self, stage: Stage) -> Split:
        calls, native = self._python.get(stage) or Calls(), self._native[stage]
        work = self._timed(native.working, native.reading)
        share = calls.whole.gil_share if calls.spent.seconds else 0.0
        return Split(
            calls.spent.cpu_seconds + native.calling + work.seconds - work.blocked_seconds,
            calls.spent.blocked_seconds + work.blocked_seconds,
            None if share is None else share * calls.spent.cpu_seconds,
        )

    def lines(self, stage: Stage) -> list[LineCost]:
        found = self._python_lines(stage)
        for place, events in self._totals.ops[stage].items():
            if place.op not in traits.PYTHON_OPS and (line := place.line):
                seconds = sum(event.seconds for event in events)
                found[line].add(self._timed(seconds, seconds if place.reads else 0.0))
        split = self.split(stage)
        whole = max(
            split.cpu_seconds + split.blocked_seconds, sum(each.seconds for each in found.values())
        )
        costs = [
            LineCost(
                where=line.where,
                function=line.function,
                share=each.seconds / whole,
                blocked_share=each.blocked_share,
                gil_share=each.gil_share,
            )
            for line, each in found.items()
            if each.seconds > whole * _LEAST_LINE_SHARE
        ]
        return sorted(costs, key=lambda cost: -cost.share)[:_MOST_LINES]

    def _python_lines(self, stage: Stage) -> dict[origins.Line, Sampled]:
        found: dict[origins.Line, Sampled] = defaultdict(Sampled)
        calls = self._python.get(stage) or Calls()
        spent, whole = calls.spent, calls.whole
        for line, sampled in calls.lines.items():
            scale = (spent.cpu_seconds + spent.blocked_seconds) / whole.seconds
            # A line that waits for a library's own threads looks blocked, and is not.
            blocked_scale = min(scale, spent.blocked_seconds / (whole.blocked_seconds or 1.0))
            found[line] = Sampled(
                sampled.seconds * scale,
                sampled.blocked_seconds * blocked_scale,
                sampled.gil_seconds * scale,
                sampled.is_divided,
            )
        return found

    def _timed(self, seconds: float, reading: float) -> Sampled:
        blocked = reading * self._blocked_share
        return Sampled(blocked + (seconds - blocked) * self._running_share, blocked)

    def _native_of(self, stage: Stage) -> _Native:
        totals = self._totals
        times = {
            place: sum(event.seconds for event in events)
            for place, events in totals.ops[stage].items()
        }
        if not times:
            own = totals.own_seconds(stage)
            reads = Place(stage, stage.op).reads or traits.kind(stage) in ("cache", "load")
            return _Native(0.0, own, own if reads else 0.0)
        between = totals.own_calls(stage, without_ops=True)
        is_alike = traits.kind(stage) in ("map", "filter", "scan") or stage in self._python
        calling = undisturbed(between) * len(between) if between and is_alike else 0.0
        python = sum(seconds for place, seconds in times.items() if place.op in traits.PYTHON_OPS)
        working = sum(times.values()) - python + (0.0 if is_alike else sum(between))
        if stage in self._python:
            working += max(0.0, python - self._python[stage].wrapped_seconds)
        return _Native(calling, working, sum(times[place] for place in times if place.reads))
