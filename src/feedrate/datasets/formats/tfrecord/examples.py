"""TensorFlow's Example messages: parsed one by one with protobuf, and turned into columns.

This parser takes anything that is valid, and alone decides what is an error.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2
from google.protobuf.message import DecodeError

from feedrate.datasets.columns import Array, Column, Ragged, cells, objects, with_gaps
from feedrate.datasets.faults import Fault, OverLimit, Unsupported, check_field_count
from feedrate.model.dataset import Field
from feedrate.model.protos import add_field, message_class

_Field = descriptor_pb2.FieldDescriptorProto

DTYPES: dict[str, Any] = {"bytes": object, "float32": np.float32, "int64": np.int64}
UNSET = "unset"
"""The type of a feature that no record gives a kind."""
MIXED = "mixed"
"""The type of a feature whose kind differs between records."""

_TYPES = {"bytes_list": "bytes", "float_list": "float32", "int64_list": "int64"}
# Added to the name of a feature list that shares its name with a context feature.
STEPS_SUFFIX = "/steps"

_OTHER_MESSAGE = "Name the files of one kind, or take the bytes with --set decode=False."


def _declare() -> Any:
    """From the field numbers in TensorFlow's example.proto and feature.proto."""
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


@dataclass(frozen=True)
class Feature:
    """One feature across the records of a chunk."""

    type: str
    lists: Ragged
    """A list for each record; for a feature list, a list of such lists."""
    stored_bytes: int

    @property
    def is_sequence(self) -> bool:
        return isinstance(self.lists.values, Ragged)

    def shape(self) -> tuple[int | None, ...] | None:
        """None if no record has a value. The count of a sequence's steps is always free."""
        inner = self.lists.values if isinstance(self.lists.values, Ragged) else self.lists
        lengths = inner.lengths if inner.missing is None else inner.lengths[~inner.missing]
        if not len(lengths):
            return None
        length = int(lengths[0]) if lengths.min() == lengths.max() > 0 else None
        last = () if length == 1 else (length,)
        return (None, *last) if self.is_sequence else last

    def column(self, field: Field | None) -> Column:
        """In the form that the field had in the first records, or as a Ragged if it won't fit."""
        shape = field.shape if field else None
        if isinstance(steps := self.lists.values, Ragged):
            inner = _fitted(steps, shape[1:] if shape else None)
            return Ragged(inner, self.lists.offsets, self.lists.missing)
        column = _fitted(self.lists, shape)
        if self.type == MIXED:
            return objects([_typed(cell) for cell in cells(column)])
        return column


def absent_feature(field: Field, records: int, is_sequence: bool) -> Feature:
    values: Any = np.empty(0, DTYPES.get(field.type, object))
    if is_sequence:
        values = Ragged(values, np.zeros(1, np.int64))
    missing = np.ones(records, bool)
    return Feature(field.type, Ragged(values, np.zeros(records + 1, np.int64), missing), 0)


def _fitted(lists: Ragged, shape: tuple[int | None, ...] | None) -> Column:
    if shape is None or None in shape or len(shape) > 1:
        return lists
    assert isinstance(lists.values, np.ndarray)
    length = shape[0] if shape else 1
    assert length is not None
    missing = np.zeros(len(lists), bool) if lists.missing is None else lists.missing
    if not ((lists.lengths == length) | missing).all():
        return Ragged(lists.values, lists.offsets, lists.missing, scalar=not shape)
    return with_gaps(lists.values.reshape(-1, length) if shape else lists.values, missing)


def _typed(cell: Any) -> Any:
    """A list from a column of mixed kinds, as the array that it would be in a pure one."""
    if not isinstance(cell, np.ndarray) or not len(cell) or isinstance(cell[0], bytes):
        return cell
    typed: Array = np.array(cell.tolist())
    return typed


class BadRecord(Exception):
    def __init__(self, index: int, fault: Fault) -> None:
        super().__init__(str(fault))
        self.index, self.fault = index, fault


def is_example(record: bytes) -> bool:
    """Protobuf parses many other messages without error, and sets their fields aside."""
    try:
        message = SequenceExample.FromString(record)
    except (DecodeError, UnicodeDecodeError):
        return False
    size_bytes = message.ByteSize()
    message.DiscardUnknownFields()
    return bool(message.ByteSize() == size_bytes)


def parse(records: Sequence[bytes], wanted: Callable[[str], bool]) -> dict[str, Feature]:
    context: dict[str, dict[int, Any]] = defaultdict(dict)
    sequences: dict[str, dict[int, Any]] = defaultdict(dict)
    for index, record in enumerate(records):
        try:
            message = SequenceExample.FromString(record)
            entries, lists = message.context.feature, message.feature_lists.feature_list
            if not entries and not lists and not is_example(record):
                raise DecodeError("it has other fields")
            # As in any protobuf map, the last entry for a key counts.
            for entry in entries:
                context[entry.key][index] = entry.value
            for entry in lists:
                sequences[entry.key][index] = entry.value
            check_field_count(len(context) + len(sequences))
        except OverLimit as fault:
            raise BadRecord(index, fault) from None
        except (DecodeError, UnicodeDecodeError) as error:
            reason = f"the record is no readable Example, unlike the first ones ({error})"
            # Its checksum was right, so this is what the writer wrote.
            raise BadRecord(index, Unsupported(reason, _OTHER_MESSAGE)) from None
    features = {
        name: _feature([found.get(index) for index in range(len(records))])
        for name, found in context.items()
        if wanted(name)
    }
    for key, found in sequences.items():
        if wanted(name := key + STEPS_SUFFIX if key in context else key):
            features[name] = _sequence([found.get(index) for index in range(len(records))])
    return features


def _feature(messages: list[Any]) -> Feature:
    kinds = [None if message is None else message.WhichOneof("kind") for message in messages]
    lists = [
        getattr(m, kind).value if kind else () for m, kind in zip(messages, kinds, strict=True)
    ]
    types = {_TYPES[kind] for kind in kinds if kind}
    type_name = MIXED if len(types) > 1 else next(iter(types), UNSET)
    flat: list[Any] = []
    for kind, values in zip(kinds, lists, strict=True):
        if type_name == MIXED and kind and kind != "bytes_list":
            values = list(np.array(values[:], DTYPES[_TYPES[kind]]))
        flat += values[:]
    dtype = DTYPES.get(type_name, object)
    array = objects(flat) if dtype is object else np.array(flat, dtype)
    missing = np.array([kind is None for kind in kinds], bool)
    ragged = Ragged.from_lengths(array, np.array([len(v) for v in lists], np.int64), missing)
    return Feature(type_name, ragged, sum(m.ByteSize() for m in messages if m is not None))


def _sequence(messages: list[Any]) -> Feature:
    steps = [() if message is None else message.feature for message in messages]
    inner = _feature([step for record in steps for step in record])
    missing = np.array([message is None for message in messages], bool)
    lists = Ragged.from_lengths(inner.lists, [len(record) for record in steps], missing)
    return Feature(inner.type, lists, inner.stored_bytes)
