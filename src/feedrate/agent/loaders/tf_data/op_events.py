"""The events of TensorFlow's profiler, on the `perf_counter` clock and sorted by stage."""

from __future__ import annotations

import glob
import os
import re
import tempfile
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, chain
from typing import Any, NamedTuple

import tensorflow as tf

from ...scratch import scratch
from ...spans import Activity, Span
from . import origins, traits
from .op_graph import Plan, Stage

_MARK = "feedrate_clock"
_ITERATOR = "Iterator::"
# The optimiser adds to an op's name at both ends, and keeps this.
_LABEL = re.compile(r"fr(\d+)x")
_READS = re.compile(r"ReadFile|MatchingFiles|IO>|" + "|".join(traits.FILE_READERS))


class Event(NamedTuple):
    # An iterator's `name=`, or an op's `node:Type`.
    name: str
    # The iterator's path, as in `Iterator::Root::Map`, or the op's type.
    kind: str
    is_iterator: bool
    thread: str
    start_seconds: float
    seconds: float


@contextmanager
def recording() -> Iterator[list[Event]]:
    """The list is filled on leaving."""
    events: list[Event] = []
    # Level 2 adds each op inside a function.
    options = tf.profiler.experimental.ProfilerOptions(host_tracer_level=2, device_tracer_level=0)
    with tempfile.TemporaryDirectory(prefix="feedrate-", dir=scratch()) as folder:
        tf.profiler.experimental.start(folder, options)
        try:
            with tf.profiler.experimental.Trace(_MARK):
                marked = time.perf_counter()
            yield events
        finally:
            tf.profiler.experimental.stop()
        for path in glob.glob(os.path.join(glob.escape(folder), "**/*.xplane.pb"), recursive=True):
            with open(path, "rb") as file:
                events.extend(_read(file.read(), marked))


@contextmanager
def profiler_events() -> Iterator[list[Activity]]:
    """For a trace: a list of activities, which are filled as the context ends."""
    activity = Activity()
    with recording() as seen:
        yield [activity]
    for name, kind, is_iterator, thread, start_seconds, seconds in seen:
        category = "tf.data" if is_iterator else "tf_op"
        span = Span(kind, category, "TensorFlow", thread, start_seconds, seconds, detail=name)
        activity.spans.append(span)


def _read(content: bytes, marked: float) -> list[Event]:
    from tensorflow.tsl.profiler.protobuf import xplane_pb2

    found, offset = [], 0.0
    for plane in xplane_pb2.XSpace.FromString(content).planes:
        texts = {key: each.name for key, each in plane.stat_metadata.items()}
        wanted = {
            key: each.name
            for key, each in plane.event_metadata.items()
            if each.name.startswith((_ITERATOR, _MARK)) or each.display_name
        }
        for number, line in enumerate(plane.lines):
            thread = f"{line.name.partition('/')[0]} {number}"
            for event in line.events:
                if (name := wanted.get(event.metadata_id)) is None:
                    continue
                start = line.timestamp_ns / 1e9 + event.offset_ps / 1e12
                if name == _MARK:
                    offset = marked - start
                    continue
                is_iterator = name.startswith(_ITERATOR)
                kind = name if is_iterator else name.rpartition(":")[2]
                if is_iterator:
                    given = next((s for s in event.stats if texts[s.metadata_id] == "name"), None)
                    name = (given.str_value or texts.get(given.ref_value, "")) if given else name
                found.append((name, kind, is_iterator, thread, start, event.duration_ps / 1e12))
    return [Event(*each[:4], each[4] + offset, each[5]) for each in found]


@dataclass(frozen=True, eq=False)
class Place:
    stage: Stage
    op: str
    # False for the stage itself, and true for an op inside one of its functions.
    inner: bool = False
    traced: Any = None
    # Whether its time includes that of other ops.
    encloses: bool = False

    @property
    def reads(self) -> bool:
        return bool(_READS.search(self.op))

    @property
    def line(self) -> origins.Line | None:
        return origins.op_line(self.traced)


class Labels:
    """Names every op of a copy, so that an event leads back to a stage and a line."""

    def __init__(self, plan: Plan) -> None:
        self._places: list[Place] = []
        self.place = cache(self._find)
        graphs: dict[str, Any] = {}
        for stage in plan.stages:
            graphs |= origins.traced_graphs(stage.dataset)
        done: set[str] = set()
        for stage in plan.stages:
            _name_iterator(stage.node, self._add(Place(stage, stage.op)))
            for function in traits.functions(plan, stage):
                if (name := function.signature.name) not in done:
                    done.add(name)
                    self._label(function, stage, graphs.get(name))

    def _find(self, event_name: str) -> Place | None:
        numbers = _LABEL.findall(event_name)
        return self._places[int(numbers[-1])] if numbers else None

    def _add(self, place: Place) -> str:
        self._places.append(place)
        return f"fr{len(self._places) - 1}x"

    def _label(self, function: Any, stage: Stage, graph: Any) -> None:
        traced = {op.name: op for op in graph.get_operations()} if graph else {}
        datasets = {node.name for node in function.node_def if "Dataset" in node.op}
        names = {}
        for node in function.node_def:
            encloses = any(value.func.name or value.list.func for value in node.attr.values())
            encloses |= any(name.partition(":")[0] in datasets for name in node.input)
            label = self._add(Place(stage, node.op, True, traced.get(node.name), encloses))
            names[node.name] = label
            if node.name in datasets:
                _name_iterator(node, label)

        def renamed(reference: str) -> str:
            control = "^" if reference.startswith("^") else ""
            name, colon, output = reference.lstrip("^").partition(":")
            is_node = control or colon  # anything else is an argument
            return f"{control}{names.get(name, name)}{colon}{output}" if is_node else reference

        for node in function.node_def:
            node.name = names[node.name]
            node.input[:] = map(renamed, list(node.input))
            node.attr.pop("_class", None)
        for key, reference in list(function.ret.items()):
            function.ret[key] = renamed(reference)
        for key, name in list(function.control_ret.items()):
            function.control_ret[key] = names.get(name, name)


def _name_iterator(node: Any, label: str) -> None:
    from tensorflow.core.framework import dataset_metadata_pb2
    from tensorflow.python.framework import op_def_registry

    definition = op_def_registry.get(node.op)
    if definition and any(attribute.name == "metadata" for attribute in definition.attr):
        metadata = dataset_metadata_pb2.Metadata(name=label.encode())
        node.attr["metadata"].s = metadata.SerializeToString()


class Totals:
    """The events of a labelled copy, by stage."""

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
