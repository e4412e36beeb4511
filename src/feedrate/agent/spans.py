"""The events of a Chrome trace: join them, and cut them to a size that a viewer can open.

All are timed by `time.perf_counter`, which all local processes share.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

# Categories that `feedrate trace` takes the stall share from. A consumer's thread alternates
# between waiting for an item and the step that uses it. Its wait for the very first item is apart.
WAIT = "wait"
STEP = "step"
START_UP = "start-up"

# Together about 60 MB of JSON with names of ordinary length.
MOST_SPANS = 400_000
MOST_FLOWS = 50_000
MOST_SAMPLES = 50_000


class Span(NamedTuple):
    name: str
    category: str
    process: str
    thread: str
    start_seconds: float
    seconds: float
    # Shown when the span is selected, such as a graph node's own name.
    detail: str = ""


@dataclass(frozen=True)
class Counter:
    name: str
    process: str
    seconds: list[float]
    values: list[float]


class Flow(NamedTuple):
    """An arrow from one span to another, by their places in `Activity.spans`."""

    name: str
    source: int
    target: int


@dataclass(frozen=True)
class Activity:
    spans: list[Span] = field(default_factory=list)
    counters: list[Counter] = field(default_factory=list)
    flows: list[Flow] = field(default_factory=list)
    # What was left out, and why.
    notes: list[str] = field(default_factory=list)


def joined(activities: Iterable[Activity]) -> Activity:
    whole = Activity([], [], [], [])
    for part in activities:
        first = len(whole.spans)
        whole.spans.extend(part.spans)
        whole.counters.extend(part.counters)
        whole.flows.extend(Flow(f.name, first + f.source, first + f.target) for f in part.flows)
        whole.notes.extend(part.notes)
    return whole


def of_cases(activities: Mapping[str, Activity]) -> Activity:
    """Each case gets an equal part of the room, and its name before those of its processes."""
    return joined(
        _labelled(bounded(activity, 1 / len(activities)), name)
        for name, activity in activities.items()
    )


def bounded(activity: Activity, room: float = 1.0) -> Activity:
    """The activity's beginning, whole. Thinning it instead would change every share of time."""
    spans, notes = activity.spans, list(activity.notes)
    kept = [
        index
        for index, span in enumerate(spans)
        if math.isfinite(span.start_seconds) and 0 <= span.seconds < math.inf
    ]
    if len(kept) < len(spans):
        notes.append(f"{len(spans) - len(kept):,} spans without a valid time were left out.")
    end_seconds = math.inf
    if len(kept) > (most := max(1, int(MOST_SPANS * room))):
        kept.sort(key=lambda index: spans[index].start_seconds)
        end_seconds = spans[kept[most]].start_seconds
        notes.append(cut_note(most, len(kept), end_seconds - spans[kept[0]].start_seconds))
        # Back in the given order, which is the order of the processes and threads in a viewer.
        kept = sorted(kept[:most])
    place = {index: position for position, index in enumerate(kept)}
    flows = [
        Flow(flow.name, place[flow.source], place[flow.target])
        for flow in activity.flows
        if flow.source in place and flow.target in place
    ]
    if len(flows) > (most := int(MOST_FLOWS * room)):
        notes.append(f"Only the first {most:,} of {len(flows):,} arrows are drawn.")
        del flows[most:]
    samples = sum(each < end_seconds for counter in activity.counters for each in counter.seconds)
    stride = max(1, math.ceil(samples / max(1.0, MOST_SAMPLES * room)))
    if stride > 1:
        notes.append(f"Counters show one sample in {stride:,}.")
    counters = [_thinned(counter, end_seconds, stride) for counter in activity.counters]
    return Activity([spans[index] for index in kept], counters, flows, notes)


def cut_note(kept: int, total: int, kept_seconds: float) -> str:
    return (
        f"Cut after {kept_seconds:.3g} s to bound its size: {kept:,} of {total:,} spans are kept."
    )


def _thinned(counter: Counter, end_seconds: float, stride: int) -> Counter:
    samples = [
        (seconds, value)
        for seconds, value in zip(counter.seconds, counter.values)
        if -math.inf < seconds < end_seconds and math.isfinite(value)
    ][::stride]
    return replace(counter, seconds=[s for s, _ in samples], values=[v for _, v in samples])


def _labelled(activity: Activity, label: str) -> Activity:
    return Activity(
        [span._replace(process=f"{label}: {span.process}") for span in activity.spans],
        [replace(each, process=f"{label}: {each.process}") for each in activity.counters],
        activity.flows,
        [f"{label}: {note}" for note in activity.notes],
    )
