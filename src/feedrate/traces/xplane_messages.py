"""The profiler's XSpace, as far as it is read, declared from its field numbers."""

from typing import Any

from google.protobuf import descriptor_pb2

from feedrate.datasets.declaring import add_field, message_class

_Field = descriptor_pb2.FieldDescriptorProto
_NUMBER, _TEXT = _Field.TYPE_INT64, _Field.TYPE_BYTES

# The repeated fields that make a file large. They are found by `xplane.py`, and read in parts.
SPACE_PLANES = 1
PLANE_LINES = 3
LINE_EVENTS = 4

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


def _declare() -> tuple[Any, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="xplane.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field in fields:
            add_field(message, *field)
    return message_class(file, "Plane"), message_class(file, "Line")


Plane, Line = _declare()
