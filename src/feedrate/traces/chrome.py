"""Read a Chrome trace: a TensorFlow 1 timeline, a PyTorch profile, or one of feedrate's own.

Profilers write JSON that is not always valid, and a streaming parser stops for good at the first
fault. Here a batch of events is decoded in one call, and only one that fails is taken one by one.
"""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from feedrate.agent.errors import DataError
from feedrate.model.run import FORMAT
from feedrate.traces import events
from feedrate.traces.events import Events
from feedrate.traces.perfetto import GENERATOR

# Three years. A longer span is an unsigned counter that has wrapped around.
_LONGEST_NS = 10**17
_OWN = re.compile(rf'"otherData"\s*:\s*(?=\{{\s*"generator"\s*:\s*"{GENERATOR}")')
_LISTED_DEVICE = re.compile(r'"deviceProperties"\s*:\s*\[\s*\{')


# An event that has not ended after this much text is taken to be damaged.
LONGEST_EVENT = 16_000_000
_HEAD_CHARACTERS = 1_000_000
_ARRAY = re.compile(r'"traceEvents"\s*:\s*\[')
_SEPARATORS = re.compile(r"[\s,]*")
_NEXT_EVENT = re.compile(r'\{\s*"(?:ph|name|cat|pid|tid|ts|dur|args)"\s*:')
_BOUNDARY = re.compile(rf"[}}\n]\s*,?\s*(?={_NEXT_EVENT.pattern})")
# What PyTorch has written: a Windows path as it is, and N/A for a number.
_STRAY_BACKSLASH = re.compile(r'(\\u[0-9a-fA-F]{4}|\\[\\/]|\\"(?!\s*[,}]))|\\')
_BARE_WORD = re.compile(r'("(?:[^"\\]|\\.)*")|N/A|-?\b(?:nan|inf)\b')
_LENIENT = json.JSONDecoder(strict=False)


class Args(msgspec.Struct, gc=False):
    name: Any = None
    labels: Any = None
    step_num: Any = None


class Event(msgspec.Struct, gc=False):
    ph: str = ""
    name: str | int | float | None = ""
    cat: str | None = ""
    pid: int | float | str | None = 0
    tid: int | float | str | None = 0
    ts: int | float | str | None = None
    dur: int | float | str | None = None
    args: Args | list[Any] | str | None = None


_BATCH = msgspec.json.Decoder(list[Event])


class EventStream:
    """The events of a text that comes in pieces, whatever lies between or inside them."""

    def __init__(self, pieces: Iterator[str]) -> None:
        self.repaired = 0
        self.dropped = 0
        self.is_cut = False
        # The text before the events.
        self.head = ""
        self._pieces = pieces
        self._text = ""
        self._is_bare = False
        self._has_closed = False

    def find_array(self) -> bool:
        for piece in self._pieces:
            self._text = (self._text + piece).lstrip()
            if not self.head and self._text.startswith("["):
                self._text, self._is_bare = self._text[1:], True
                return True
            match = _ARRAY.search(self._text)
            if len(self.head) < _HEAD_CHARACTERS:
                self.head += piece
            if match:
                self._text = self._text[match.end() :]
                return True
            self._text = self._text[-100:]
        return False

    def batches(self) -> Iterator[list[Event]]:
        for piece in self._pieces:
            self._text += piece
            yield self._whole_batch() or self._one_by_one(is_last=False)
            if self._has_closed:
                return
        yield self._one_by_one(is_last=True)
        # The format lets a bare array stay open, for programs that write until they die.
        self.is_cut |= not self._has_closed and not self._is_bare

    def _whole_batch(self) -> list[Event]:
        """Text that starts at an event and decodes has also ended at one."""
        text = self._text.lstrip(", \t\r\n")
        for boundary in reversed(list(_BOUNDARY.finditer(text, max(0, len(text) - 30_000)))[-3:]):
            try:
                batch = _BATCH.decode(f"[{text[: boundary.end()].rstrip().rstrip(',')}]")
            except (msgspec.DecodeError, RecursionError):
                continue
            self._text = text[boundary.end() :]
            return batch
        return []

    def _one_by_one(self, is_last: bool) -> list[Event]:
        text, batch = self._text, []
        position = _skip(text, 0)
        while position < len(text):
            if text[position] == "]":
                self._has_closed = True
                break
            try:
                value, end = _LENIENT.raw_decode(text, position)
            except (ValueError, RecursionError) as error:
                boundary = _BOUNDARY.search(text, position)
                # Until more text has come, an event that is not all here looks damaged too.
                may_go_on = not is_last and len(text) - position < LONGEST_EVENT
                if may_go_on and (not boundary or _is_at_end(error)):
                    break
                end = boundary.end() if boundary else len(text)
                value = self._repair(text[position:end], is_last and not boundary)
            try:
                batch.append(msgspec.convert(value, Event))
            except (msgspec.ValidationError, UnicodeError):
                self.dropped += 1
            position = _skip(text, end)
        self._text = text[position:]
        return batch

    def _repair(self, damaged: str, ends_the_file: bool) -> Any:
        """The event that the text starts with, or None."""
        text = _STRAY_BACKSLASH.sub(lambda match: match[1] or r"\\", damaged)
        text = _BARE_WORD.sub(lambda match: match[1] or "null", text)
        try:
            value, used = _LENIENT.raw_decode(text)
        except (ValueError, RecursionError) as error:
            self.is_cut = ends_the_file and _is_at_end(error)
            self._has_closed = ends_the_file and "]" in text
            return None
        self.repaired += 1
        self._has_closed = text.startswith("]", _skip(text, used))
        return value


def _skip(text: str, position: int) -> int:
    match = _SEPARATORS.match(text, position)
    return match.end() if match else position


def _is_at_end(error: Exception) -> bool:
    """Whether decoding failed because the text ran out, perhaps inside a word or an escape."""
    return isinstance(error, json.JSONDecodeError) and (
        error.msg.startswith("Unterminated string") or len(error.doc) - error.pos < len("\\u0000")
    )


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
    events.lists_devices = bool(_LISTED_DEVICE.search(stream.head))
    reader = _Reader(events)
    for batch in stream.batches():
        reader.take(batch)
    reader.name_processes()
    dropped = stream.dropped + reader.untimed
    if not reader.has_phases and (dropped or stream.is_cut or reader.objects):
        raise DataError(f"{path} is not a trace, or is damaged: no event in it can be read.")
    events.dropped += dropped
    if dropped or stream.repaired:
        events.notes.append(f"Damaged events: {stream.repaired:,} repaired, {dropped:,} dropped.")
    if stream.is_cut:
        events.is_cut = True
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
                category = events.NUMBERED_STEP
            elif args.name == events.SESSION_START:
                name = events.SESSION_START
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
