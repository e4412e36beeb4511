"""The XPlane file that TensorFlow 2 and JAX profile into: read a part at a time, and written."""

import os
import socket
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from google.protobuf import descriptor_pb2
from google.protobuf.message import DecodeError

from feedrate.agent.errors import DataError
from feedrate.agent.spans import Span
from feedrate.model.protos import add_field, message_class
from feedrate.traces import events

_Type = descriptor_pb2.FieldDescriptorProto
_NUMBER, _TEXT = _Type.TYPE_INT64, _Type.TYPE_BYTES

# The repeated fields that make a file large. They are found by `_fields`, and read in parts.
SPACE_PLANES = 1
PLANE_LINES = 3
LINE_EVENTS = 4

# The profiler's XSpace, as far as it is read.
# Text is declared as bytes, because one invalid name would fail its whole message.
_MESSAGES: dict[str, list[tuple[Any, ...]]] = {
    "Stat": [("metadata_id", 1, _NUMBER)],
    "Event": [
        ("metadata_id", 1, _NUMBER),
        ("offset_ps", 2, _NUMBER),
        ("duration_ps", 3, _NUMBER),
        ("stats", 4, ".Stat", True),
    ],
    "Line": [
        ("id", 1, _NUMBER),
        ("name", 2, _TEXT),
        ("timestamp_ns", 3, _NUMBER),
        ("events", LINE_EVENTS, ".Event", True),
        ("display_name", 11, _TEXT),
    ],
    "Metadata": [("id", 1, _NUMBER), ("name", 2, _TEXT), ("display_name", 4, _TEXT)],
    "Entry": [("key", 1, _NUMBER), ("value", 2, ".Metadata")],
    "Plane": [
        ("name", 2, _TEXT),
        ("event_metadata", 4, ".Entry", True),
        ("stat_metadata", 5, ".Entry", True),
    ],
}

PART_BYTES = 1_000_000
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def _declare() -> tuple[Any, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="xplane.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field in fields:
            add_field(message, *field)
    return message_class(file, "Plane"), message_class(file, "Line")


Plane, Line = _declare()


class XEvent(NamedTuple):
    """For a graph's op, `name` is its type and `detail` names the node."""

    name: str
    category: str
    plane: str
    line: str
    start_ns: int
    end_ns: int
    detail: str


class _Field(NamedTuple):
    number: int
    start: int
    content: int
    end: int


def read(file: IO[bytes], path: str) -> Iterator[XEvent]:
    """Every event, line by line. Times count from whatever the profiler chose."""
    try:
        for field in _fields(file, 0, file.seek(0, os.SEEK_END)):
            if field.number == SPACE_PLANES:
                yield from _plane(file, field)
    except DecodeError as error:
        raise DataError(f"{path} is a damaged XPlane file, or another kind: {error}.") from None


def _plane(file: IO[bytes], place: _Field) -> Iterator[XEvent]:
    fields = _fields(file, place.content, place.end)
    lines = [field for field in fields if field.number == PLANE_LINES]
    # A plane without lines can be large: one holds the compiled programs.
    if not lines:
        return
    plane, _ = _without(file, place, Plane, PLANE_LINES)
    device = _text(plane.name)
    kinds = {entry.key: _kind(entry.value) for entry in plane.event_metadata}
    step_stats = {entry.key for entry in plane.stat_metadata if entry.value.name == b"step_num"}
    seen: Counter[str] = Counter()
    for field in lines:
        line, parts = _without(file, field, Line, LINE_EVENTS)
        thread = _text(line.display_name or line.name) or f"line {line.id}"
        seen[thread] += 1
        thread += f" #{seen[thread]}" if seen[thread] > 1 else ""
        for start, end in parts:
            for event in Line.FromString(_read(file, start, end)).events:
                name, category, detail = kinds.get(event.metadata_id, ("(unnamed)", "", ""))
                if step_stats and any(stat.metadata_id in step_stats for stat in event.stats):
                    category = events.NUMBERED_STEP
                start_ns = line.timestamp_ns + event.offset_ps // 1000
                end_ns = line.timestamp_ns + (event.offset_ps + max(0, event.duration_ps)) // 1000
                yield XEvent(name, category, device, thread, start_ns, end_ns, detail)


def _kind(metadata: Any) -> tuple[str, str, str]:
    name, shown = _text(metadata.name), _text(metadata.display_name)
    if name.startswith("Iterator::"):
        return name, "tf.data", ""
    if shown and name.endswith(f":{shown}"):
        return shown, "tf_op", name.removesuffix(f":{shown}")
    # On a TPU the name is an op's whole text, and the one to show is its first word.
    return shown or name, "", name if shown else ""


def _without(
    file: IO[bytes], place: _Field, kind: Any, large: int
) -> tuple[Any, list[tuple[int, int]]]:
    """A message without its large field, and the ranges of bytes that hold that field."""
    message = kind()
    parts: list[tuple[int, int]] = []
    for number, start, _, end in _fields(file, place.content, place.end):
        if number != large:
            message.MergeFromString(_read(file, start, end))
        elif parts and parts[-1][1] == start and end - parts[-1][0] <= PART_BYTES:
            parts[-1] = parts[-1][0], end
        else:
            parts.append((start, end))
    return message, parts


def _fields(file: IO[bytes], position: int, end: int) -> Iterator[_Field]:
    """Where each of a message's fields lies, without reading their content."""
    while position < end:
        head = _read(file, position, position + 20)
        key, used = _varint(head, 0)
        wire_type = key & 7
        if wire_type in (_VARINT, _DELIMITED):
            value, used = _varint(head, used)
            size = value if wire_type == _DELIMITED else 0
        elif wire_type in _FIXED_BYTES:
            size = _FIXED_BYTES[wire_type]
        else:
            raise DecodeError(f"no field starts at byte {position:,}")
        field = _Field(key >> 3, position, position + used, position + used + size)
        if field.end > end or not field.number:
            raise DecodeError(f"the field at byte {position:,} is cut short or invalid")
        yield field
        position = field.end


def _varint(data: bytes, first: int) -> tuple[int, int]:
    value = 0
    for index in range(first, len(data)):
        value |= (data[index] & 0x7F) << 7 * (index - first)
        if data[index] < 0x80:
            return value, index + 1
    raise DecodeError("a number is cut short")


def _read(file: IO[bytes], start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def write_profile(folder: Path, spans: list[Span]) -> Path:
    """Spans as a profile that xprof opens, for a profiler that writes none.

    It is one host plane with a line for each thread, in the place below `folder` where xprof looks.
    """
    plane, numbers = Plane(name=b"/host:CPU"), dict[str, int]()
    zero_seconds = min((span.start_seconds for span in spans), default=0.0)
    threads = dict.fromkeys(span.thread for span in spans)
    lines = {name: Line(id=n, name=_bytes(name)) for n, name in enumerate(threads, start=1)}
    for span in sorted(spans, key=lambda span: (span.start_seconds, -span.seconds)):
        lines[span.thread].events.add(
            metadata_id=numbers.setdefault(span.name, len(numbers) + 1),
            offset_ps=round((span.start_seconds - zero_seconds) * 1e12),
            duration_ps=round(span.seconds * 1e12),
        )
    for name, number in numbers.items():
        plane.event_metadata.add(key=number, value={"id": number, "name": _bytes(name)})
    content = plane.SerializeToString() + _repeated(
        PLANE_LINES, (line.SerializeToString() for line in lines.values())
    )
    run = folder / "plugins" / "profile" / time.strftime("%Y_%m_%d_%H_%M_%S")
    run.mkdir(parents=True)
    path = run / f"{socket.gethostname()}.xplane.pb"
    path.write_bytes(_repeated(SPACE_PLANES, [content]))
    return path


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _repeated(number: int, messages: Iterable[bytes]) -> bytes:
    """A repeated field that the declared messages leave out."""
    key = _as_varint(number << 3 | _DELIMITED)
    return b"".join(key + _as_varint(len(message)) + message for message in messages)


def _as_varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _as_varint(value >> 7)
