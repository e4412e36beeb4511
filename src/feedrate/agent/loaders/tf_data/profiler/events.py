"""Run TensorFlow's profiler, and read its events on the `perf_counter` clock."""

import glob
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import tensorflow as tf

from ....scratch import scratch

_MARK = "feedrate_clock"
_ITERATOR = "Iterator::"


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
