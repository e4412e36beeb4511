"""From an XPlane file's events, in any order and number, to an activity of bounded size."""

import heapq

from feedrate.agent.spans import MOST_SPANS, Activity, Span, cut_note
from feedrate.traces.xplane import XEvent


class Conversion:
    def __init__(self) -> None:
        self._earliest: list[tuple[int, int, XEvent]] = []
        self._count = 0

    def add(self, event: XEvent) -> None:
        self._count += 1
        is_full = len(self._earliest) >= MOST_SPANS
        push = heapq.heappushpop if is_full else heapq.heappush
        push(self._earliest, (-event.start_ns, -self._count, event))

    def activity(self) -> Activity:
        self._earliest.sort(key=lambda entry: entry[1])
        origin_ns = min((event.start_ns for *_, event in self._earliest), default=0)
        spans = []
        while self._earliest:
            name, category, plane, line, start_ns, end_ns, detail = self._earliest.pop()[2]
            times = (start_ns - origin_ns) / 1e9, (end_ns - start_ns) / 1e9
            spans.append(Span(name, category, plane, line, *times, detail))
        if len(spans) == self._count:
            return Activity(spans)
        kept_seconds = max(span.start_seconds for span in spans)
        return Activity(spans, notes=[cut_note(len(spans), self._count, kept_seconds)])
