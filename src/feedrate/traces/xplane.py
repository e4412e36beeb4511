"""Read an XPlane file, the profile that TensorFlow 2 and JAX write, a part at a time."""

import os
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from google.protobuf.message import DecodeError

from feedrate.agent.errors import DataError
from feedrate.traces import roles
from feedrate.traces import xplane_messages as messages

PART_BYTES = 1_000_000
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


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
            if field.number == messages.SPACE_PLANES:
                yield from _plane(file, field)
    except DecodeError as error:
        raise DataError(f"{path} is a damaged XPlane file, or another kind: {error}.") from None


def _plane(file: IO[bytes], place: _Field) -> Iterator[XEvent]:
    fields = _fields(file, place.content, place.end)
    lines = [field for field in fields if field.number == messages.PLANE_LINES]
    # A plane without lines can be large: one holds the compiled programs.
    if not lines:
        return
    plane, _ = _without(file, place, messages.Plane, messages.PLANE_LINES)
    device = _text(plane.name)
    kinds = {entry.key: _kind(entry.value) for entry in plane.event_metadata}
    step_stats = {entry.key for entry in plane.stat_metadata if entry.value.name == b"step_num"}
    seen: Counter[str] = Counter()
    for field in lines:
        line, parts = _without(file, field, messages.Line, messages.LINE_EVENTS)
        thread = _text(line.display_name or line.name) or f"line {line.id}"
        seen[thread] += 1
        thread += f" #{seen[thread]}" if seen[thread] > 1 else ""
        for start, end in parts:
            for event in messages.Line.FromString(_read(file, start, end)).events:
                name, category, detail = kinds.get(event.metadata_id, ("(unnamed)", "", ""))
                if step_stats and any(stat.metadata_id in step_stats for stat in event.stats):
                    category = roles.NUMBERED_STEP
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
