"""The profiler's events, sorted by stage."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain

from ..graph import traits
from ..graph.plan import Stage
from .events import Event
from .labels import Labels, Place


class Totals:
    def __init__(self, events: list[Event], labels: Labels) -> None:
        # Each call of a stage, which lasts through those that it makes to its inputs.
        self.calls: dict[Stage, list[Event]] = defaultdict(list)
        # Each run of each op inside a stage's functions.
        self.ops: dict[Stage, dict[Place, list[Event]]] = defaultdict(lambda: defaultdict(list))
        ends: dict[tuple[Place, str], float] = {}
        for event in sorted(events, key=lambda event: (event.start_seconds, -event.seconds)):
            if (place := labels.place(event.name)) is None or place.encloses:
                continue
            # Some ops are two iterators, one inside the other.
            if event.start_seconds < ends.get((place, event.thread), 0.0):
                continue
            ends[place, event.thread] = event.start_seconds + event.seconds
            if place.inner:
                self.ops[place.stage][place].append(event)
            else:
                self.calls[place.stage].append(event)

    def own_seconds(self, stage: Stage) -> float:
        inputs = sum(event.seconds for event in self._of_inputs(stage))
        return max(0.0, sum(event.seconds for event in self.calls[stage]) - inputs)

    def own_calls(self, stage: Stage, without_ops: bool = False) -> list[float]:
        ops = chain.from_iterable(self.ops[stage].values()) if without_ops else ()
        calls = [(call.start_seconds, call.seconds) for call in self.calls[stage]]
        return _less(calls, chain(self._of_inputs(stage), ops))

    def around(self, stage: Stage, spans: list[tuple[float, float]]) -> list[float]:
        """How much of each span, given by its start and length, was outside a stage's calls."""
        return _less(spans, self.calls[stage] or self._of_inputs(stage))

    def python_seconds(self, stage: Stage) -> list[float]:
        """How long each call into Python took, with the wait for the GIL on the way in."""
        return [
            event.seconds
            for place, events in self.ops[stage].items()
            if place.op in traits.PYTHON_OPS
            for event in events
        ]

    def _of_inputs(self, stage: Stage) -> Iterator[Event]:
        """An op such as `with_options` has no iterator of its own."""
        for each in stage.inputs:
            yield from self.calls[each] or self._of_inputs(each)


def _less(spans: list[tuple[float, float]], events: Iterable[Event]) -> list[float]:
    """Each span's length, less that of the events which start in it."""
    ordered = sorted((event.start_seconds, event.seconds) for event in events)
    starts = [start for start, _ in ordered]
    before = [0.0, *accumulate(seconds for _, seconds in ordered)]
    found = []
    for start, seconds in spans:
        inside = before[bisect_left(starts, start + seconds)] - before[bisect_left(starts, start)]
        found.append(max(0.0, seconds - inside))
    return found
