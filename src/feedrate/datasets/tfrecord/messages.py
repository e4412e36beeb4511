"""TensorFlow's example messages, declared from their field numbers.

They live in a pool of their own, so TensorFlow can be imported before or after.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto


def _add(message: Any, name: str, number: int, kind: Any, repeated: bool = False) -> Any:
    label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
    if isinstance(kind, str):
        return message.field.add(
            name=name, number=number, label=label, type=_Field.TYPE_MESSAGE, type_name=kind
        )
    return message.field.add(name=name, number=number, label=label, type=kind)


def _declare() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    feature = file.message_type.add(name="Feature")
    feature.oneof_decl.add(name="kind")
    lists = {"bytes": _Field.TYPE_BYTES, "float": _Field.TYPE_FLOAT, "int64": _Field.TYPE_INT64}
    for number, (kind, value_type) in enumerate(lists.items(), 1):
        _add(file.message_type.add(name=f"{kind.title()}List"), "value", 1, value_type, True)
        _add(feature, f"{kind}_list", number, f".{kind.title()}List").oneof_index = 0
    _add(file.message_type.add(name="FeatureList"), "feature", 1, ".Feature", True)
    for value, field in (("Feature", "feature"), ("FeatureList", "feature_list")):
        # A map is a list of pairs on the wire. As a list it keeps the order of the file.
        entry = file.message_type.add(name=f"{value}Entry")
        _add(entry, "key", 1, _Field.TYPE_STRING)
        _add(entry, "value", 2, f".{value}")
        _add(file.message_type.add(name=f"{value}s"), field, 1, f".{value}Entry", True)
    sequence = file.message_type.add(name="SequenceExample")
    _add(sequence, "context", 1, ".Features")
    _add(sequence, "feature_lists", 2, ".FeatureLists")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    descriptor = pool.FindMessageTypeByName("SequenceExample")
    if hasattr(message_factory, "GetMessageClass"):
        return message_factory.GetMessageClass(descriptor)
    older: Any = message_factory
    return older.MessageFactory(pool).GetPrototype(descriptor)


SequenceExample = _declare()
"""An Example is, byte for byte, a SequenceExample that has only a context."""
