"""Spans as a profile that xprof opens, for a profiler that writes none."""

import socket
import time
from collections.abc import Iterable
from pathlib import Path

from feedrate.agent.spans import Span
from feedrate.traces.xplane_messages import PLANE_LINES, SPACE_PLANES, Line, Plane

_LENGTH_DELIMITED = 2


def write_profile(folder: Path, spans: list[Span]) -> Path:
    """One host plane with a line for each thread, in the place below `folder` where xprof looks."""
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
    content = plane.SerializeToString() + _fields(
        PLANE_LINES, (line.SerializeToString() for line in lines.values())
    )
    run = folder / "plugins" / "profile" / time.strftime("%Y_%m_%d_%H_%M_%S")
    run.mkdir(parents=True)
    path = run / f"{socket.gethostname()}.xplane.pb"
    path.write_bytes(_fields(SPACE_PLANES, [content]))
    return path


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _fields(number: int, messages: Iterable[bytes]) -> bytes:
    """A repeated field that the declared messages leave out."""
    key = _varint(number << 3 | _LENGTH_DELIMITED)
    return b"".join(key + _varint(len(message)) + message for message in messages)


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
