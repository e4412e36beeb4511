"""Declare protobuf messages at run time.

They stay out of the default pool, so a framework that has the same can be imported before or after.
"""

from typing import Any

from google.protobuf import descriptor_pb2, message_factory

_Field = descriptor_pb2.FieldDescriptorProto


def add_field(message: Any, name: str, number: int, kind: Any, repeated: bool = False) -> Any:
    label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
    if isinstance(kind, str):
        return message.field.add(
            name=name, number=number, label=label, type=_Field.TYPE_MESSAGE, type_name=kind
        )
    return message.field.add(name=name, number=number, label=label, type=kind)


def message_class(file: descriptor_pb2.FileDescriptorProto, name: str) -> Any:
    return message_factory.GetMessages([file])[name]
