"""Read a Chrome trace: a TensorFlow 1 timeline, a PyTorch profile, or one of feedrate's own."""

import contextlib
import json
import re
from collections.abc import Iterator

from feedrate.agent.errors import DataError
from feedrate.model.run import FORMAT
from feedrate.traces import roles
from feedrate.traces.events import Events
from feedrate.traces.json_stream import Args, Event, EventStream
from feedrate.traces.writing import GENERATOR

# Three years. A longer span is an unsigned counter that has wrapped around.
_LONGEST_NS = 10**17
_OWN = re.compile(rf'"otherData"\s*:\s*(?=\{{\s*"generator"\s*:\s*"{GENERATOR}")')


def read(pieces: Iterator[str], path: str, events: Events) -> None:
    stream = EventStream(pieces)
    if not stream.find_array():
        if f'"{FORMAT}"' in stream.head:
            raise DataError(f"{path} is a saved run, not a trace. Draw it with: feedrate report")
        raise DataError(f'{path} is not a trace: it has no "traceEvents" array.')
    if own := _OWN.search(stream.head):
        events.is_own = True
        with contextlib.suppress(ValueError, KeyError, TypeError):
            about, _ = json.JSONDecoder().raw_decode(stream.head, own.end())
            events.notes += map(str, about["notes"])
    reader = _Reader(events)
    for batch in stream.batches():
        reader.take(batch)
    reader.name_processes()
    dropped = stream.dropped + reader.untimed
    if not reader.has_phases and (dropped or stream.is_cut or reader.objects):
        raise DataError(f"{path} is not a trace, or is damaged: no event in it can be read.")
    events.dropped += dropped
    if dropped or stream.mended:
        events.notes.append(f"Damaged events: {stream.mended:,} mended, {dropped:,} dropped.")
    if stream.is_cut:
        events.notes.append("The file is cut short, so these figures leave out the rest of it.")
    if reader.asynchronous:
        events.notes.append(
            f"Asynchronous spans, which belong to no thread, left out: {reader.asynchronous:,}."
        )
    events.pair_edges()


class _Reader:
    def __init__(self, events: Events) -> None:
        self.objects = self.untimed = self.asynchronous = 0
        self.has_phases = False
        self._events = events
        self._labels: dict[str, str] = {}

    def take(self, batch: list[Event]) -> None:
        self.objects += len(batch)
        self.has_phases = self.has_phases or any(event.ph for event in batch)
        for event in batch:
            if event.ph in ("X", "B", "E"):
                try:
                    self._take_timed(event)
                except (TypeError, ValueError, OverflowError):
                    self.untimed += 1
            elif event.ph == "M" and isinstance(event.args, Args):
                self._take_name(event, event.args)
            elif event.ph == "b":
                self.asynchronous += 1

    def name_processes(self) -> None:
        """PyTorch names every device after the program, and tells them apart by a label."""
        names = self._events.process_names
        for pid, label in self._labels.items():
            is_host = label == "CPU" and pid in names
            names[pid] = f"{label} ({names[pid]} {pid})" if is_host else label

    def _take_timed(self, event: Event) -> None:
        name, category, args = str(event.name), event.cat or "", event.args
        if isinstance(args, Args):
            if args.step_num is not None:
                category = roles.NUMBERED_STEP
            elif args.name == roles.SESSION_START:
                name = roles.SESSION_START
        start_ns = _nanoseconds(event.ts)
        if event.ph != "X":
            begun = name if event.ph == "B" else None
            self._events.add_edge(event.pid, event.tid, begun, category, start_ns)
        elif 0 <= (ns := _nanoseconds(event.dur)) < _LONGEST_NS:
            self._events.add(event.pid, event.tid, name, category, start_ns, start_ns + ns)
        else:
            self.untimed += 1

    def _take_name(self, event: Event, args: Args) -> None:
        pid = str(event.pid)
        if event.name == "process_name" and args.name is not None:
            self._events.process_names[pid] = str(args.name)
        elif event.name == "process_labels" and args.labels:
            self._labels[pid] = str(args.labels)
        elif event.name == "thread_name" and args.name is not None:
            self._events.thread_names[pid, str(event.tid)] = str(args.name).strip()


def _nanoseconds(microseconds: float | str | None) -> int:
    """Whole microseconds apart: those since 1970, as nanoseconds, are too many for a float."""
    if isinstance(microseconds, int):
        return 1000 * microseconds
    if microseconds is None:
        raise TypeError
    value = float(microseconds)
    whole = int(value)
    return 1000 * whole + round(1000 * (value - whole))
