"""Summarise a trace in one pass: self time by operation, thread and device, and the verdict."""

import heapq
from collections import Counter
from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter

from feedrate.model.diagnosis import Verdict, verdict_of
from feedrate.model.trace import Consumer, Operation, TraceSummary, Track
from feedrate.traces.events import MARKERS, Events, Kind, Role, Row
from feedrate.traces.stalls import Stalls

_TOP_OPERATIONS = 20
_TOP_TRACKS = 32
_TOP_OF_A_TRACK = 5


class _Costs:
    def __init__(self) -> None:
        self.self_ns: Counter[int] = Counter()
        self.counts: Counter[int] = Counter()

    def add(self, other: "_Costs") -> None:
        self.self_ns.update(other.self_ns)
        self.counts.update(other.counts)

    def top(self, kinds: list[Kind], most: int) -> list[Operation]:
        return [
            Operation(
                name=kinds[kind].name,
                category=kinds[kind].category or None,
                seconds=ns / 1e9,
                count=self.counts[kind],
            )
            for kind, ns in self.self_ns.most_common(most)
        ]

    def track(self, kinds: list[Kind], device: str, thread: str | None) -> list[Track]:
        seconds, top = self.self_ns.total() / 1e9, self.top(kinds, _TOP_OF_A_TRACK)
        return [Track(device=device, thread=thread, seconds=seconds, top=top)] if top else []


def summarise(events: Events) -> TraceSummary:
    kinds, stalls, whole = events.kinds, Stalls(events), _Costs()
    devices: list[Track] = []
    threads: list[Track] = []
    for _, of_process in groupby(stalls.watch(events.drain()), itemgetter(0)):
        process, device = _Costs(), ""
        for thread, rows in groupby(of_process, itemgetter(1)):
            costs, device = _self_times(rows, kinds), events.process_name(thread)
            process.add(costs)
            threads = _busiest(threads + costs.track(kinds, device, events.thread_name(thread)))
        whole.add(process)
        devices = _busiest(devices + process.track(kinds, device, None))
    consumers, reason = stalls.consumers()
    worst = consumers[0] if consumers else None
    share = worst.stall_share if worst else None
    # The cases of a sweep wait in different ops, and only the worst one's share is given.
    is_blamable = len(consumers) == 1 if events.is_own else bool(consumers)
    return TraceSummary(
        events=events.count,
        stall_share=share,
        top=whole.top(kinds, _TOP_OPERATIONS),
        verdict=_verdict(consumers),
        reason=reason if events.count else "The trace has no timed events.",
        upper_bound=worst.upper_bound if worst else None,
        input_op=_input_op(whole, kinds) if is_blamable else None,
        consumers=consumers,
        devices=devices,
        threads=threads,
        dropped_events=events.dropped,
        notes=events.notes,
    )


def _verdict(consumers: list[Consumer]) -> Verdict:
    """A high upper bound shows nothing, and a low one is enough."""
    if not consumers:
        return "unknown"
    least = max(
        (each.least_stall_share or 0.0) if each.upper_bound else each.stall_share
        for each in consumers
    )
    return verdict_of(least if verdict_of(least) == verdict_of(consumers[0].stall_share) else None)


def _self_times(rows: Iterable[Row], kinds: list[Kind]) -> _Costs:
    """Each moment of a thread goes to the span that began last, so none is counted twice."""
    costs = _Costs()
    self_ns, counts = costs.self_ns, costs.counts
    stack: list[tuple[int, int]] = []
    now_ns = 0
    for _, _, start_ns, minus_end_ns, kind in rows:
        while stack and stack[-1][0] <= start_ns:
            end_ns, ended = stack.pop()
            if end_ns >= now_ns:
                self_ns[ended] += end_ns - now_ns
                now_ns = end_ns
        if stack:
            self_ns[stack[-1][1]] += start_ns - now_ns
        now_ns = start_ns
        stack.append((-minus_end_ns, kind))
        counts[kind] += 1
    for end_ns, ended in reversed(stack):
        self_ns[ended] += max(0, end_ns - now_ns)
        now_ns = max(now_ns, end_ns)
    for kind in counts:
        if kinds[kind].role in MARKERS:
            del self_ns[kind]
    return costs


def _busiest(tracks: list[Track]) -> list[Track]:
    return heapq.nlargest(_TOP_TRACKS, tracks, key=lambda track: track.seconds)


def _input_op(costs: _Costs, kinds: list[Kind]) -> str | None:
    waits = [kind for kind in costs.counts if kinds[kind].role in (Role.LOADER_WAIT, Role.OP_WAIT)]
    return kinds[max(waits, key=costs.self_ns.__getitem__)].name if waits else None
