"""TensorFlow's example messages, declared from their field numbers."""

from typing import Any

from google.protobuf import descriptor_pb2

from feedrate.datasets.declaring import add_field, message_class

_Field = descriptor_pb2.FieldDescriptorProto


def _declare() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    feature = file.message_type.add(name="Feature")
    feature.oneof_decl.add(name="kind")
    lists = {"bytes": _Field.TYPE_BYTES, "float": _Field.TYPE_FLOAT, "int64": _Field.TYPE_INT64}
    for number, (kind, value_type) in enumerate(lists.items(), 1):
        add_field(file.message_type.add(name=f"{kind.title()}List"), "value", 1, value_type, True)
        add_field(feature, f"{kind}_list", number, f".{kind.title()}List").oneof_index = 0
    add_field(file.message_type.add(name="FeatureList"), "feature", 1, ".Feature", True)
    for value, field in (("Feature", "feature"), ("FeatureList", "feature_list")):
        # A map is a list of pairs on the wire. As a list it keeps the order of the file.
        entry = file.message_type.add(name=f"{value}Entry")
        add_field(entry, "key", 1, _Field.TYPE_STRING)
        add_field(entry, "value", 2, f".{value}")
        add_field(file.message_type.add(name=f"{value}s"), field, 1, f".{value}Entry", True)
    sequence = file.message_type.add(name="SequenceExample")
    add_field(sequence, "context", 1, ".Features")
    add_field(sequence, "feature_lists", 2, ".FeatureLists")
    return message_class(file, "SequenceExample")


SequenceExample = _declare()
"""An Example is, byte for byte, a SequenceExample that has only a context."""
