"""Parse examples one by one with protobuf. It takes anything that is valid."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from feedrate.datasets.columns import objects
from feedrate.datasets.faults import Fault, OverLimit, Unsupported
from feedrate.datasets.limits import check_field_count
from feedrate.datasets.ragged import Ragged
from feedrate.datasets.tfrecord.features import DTYPES, MIXED, UNSET, Feature
from feedrate.datasets.tfrecord.messages import SequenceExample

_TYPES = {"bytes_list": "bytes", "float_list": "float32", "int64_list": "int64"}
# Added to the name of a feature list that shares its name with a context feature.
STEPS_SUFFIX = "/steps"

_OTHER_MESSAGE = "Name the files of one kind, or take the bytes with --set decode=False."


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
