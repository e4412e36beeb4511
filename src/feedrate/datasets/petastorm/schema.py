"""The fields that a pickled Unischema declares."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feedrate.datasets.faults import Damage
from feedrate.datasets.limits import MAX_SCHEMA_DEPTH, check_field_count
from feedrate.datasets.petastorm.inert import Node, read_pickle

SCHEMA_KEY = b"dataset-toolkit.unischema.v1"

_PACKAGES = (
    "petastorm",
    "dataset_toolkit",
    "av.ml.dataset_toolkit",
    "av.experimental.deepdrive.dataset_toolkit",
)
_CODECS = {
    f"{package}.codecs.{name}": codec
    for package in _PACKAGES
    for name, codec in (
        ("ScalarCodec", "scalar"),
        ("NdarrayCodec", "npy"),
        ("CompressedNdarrayCodec", "npz"),
        ("CompressedImageCodec", "image"),
    )
}
_NUMBERS = [
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *("float16", "float32", "float64", "complex64", "complex128"),
    *("bool", "datetime64", "timedelta64"),
]
# What Python 2, numpy 1 and the built-in types call the same things.
_TYPES = {name: name for name in _NUMBERS} | {
    **dict.fromkeys(("str", "str_", "unicode", "unicode_"), "string"),
    **dict.fromkeys(("bytes", "bytes_", "string_"), "bytes"),
    **dict.fromkeys(("int", "long", "longlong"), "int64"),
    "ulonglong": "uint64",
    "float": "float64",
    "bool_": "bool",
    "Decimal": "decimal",
}
_DTYPE_CODES = {np.dtype(name).str[1:]: name for name in _NUMBERS}
_RECONSTRUCTORS = ("copy_reg._reconstructor", "copyreg._reconstructor")
_FIELD_PARTS = 5


@dataclass(frozen=True)
class Declared:
    name: str
    type: str
    """A numpy dtype's name, string, bytes, decimal, or object for any other."""
    shape: tuple[int | None, ...]
    codec: str
    """scalar, npy, npz or image; else the name of a class that is not known."""
    image_kind: str | None
    nullable: bool


def read_schema(pickled: bytes) -> list[Declared]:
    mapping = _attributes(read_pickle(pickled)).get("_fields")
    if not isinstance(mapping, Node):
        raise Damage("it has no fields")
    values = mapping.items[1::2]
    if mapping.arguments:
        # Python 2 passes an OrderedDict its pairs, where Python 3 sets them afterwards.
        values = [value for pair in _items(mapping.arguments[0]) for value in _items(pair)[1:2]]
    check_field_count(len(values))
    fields = [_field(value) for value in values]
    if not fields or len({field.name for field in fields}) < len(fields):
        raise Damage("it has no fields, or two with one name")
    return fields


def _items(value: Any) -> list[Any]:
    if not isinstance(value, Node) or value.kind not in ("tuple", "list"):
        raise Damage("something else stands where a tuple belongs")
    return value.items


def _attributes(value: Any) -> dict[str, Any]:
    state = value.state if isinstance(value, Node) else None
    items = state.items if isinstance(state, Node) and state.kind == "dict" else []
    return {k: v for k, v in zip(items[::2], items[1::2], strict=False) if isinstance(k, str)}


def _field(value: Any) -> Declared:
    if not isinstance(value, Node) or value.kind != "call":
        raise Damage("a field is no UnischemaField")
    parts = value.arguments
    if value.name in (*_RECONSTRUCTORS, "pyspark.serializers._restore") and len(parts) == 3:
        parts = _items(parts[2])
    if len(parts) != _FIELD_PARTS or not isinstance(parts[0], str):
        raise Damage("a field is not (name, dtype, shape, codec, nullable)")
    name, dtype, shape, codec, nullable = parts
    sizes = () if shape is None else _items(shape)
    if len(sizes) > MAX_SCHEMA_DEPTH or not all(_is_size(size) for size in sizes):
        raise Damage(f"the field {name[:100]!r} has no valid shape")
    codec_name = "scalar" if codec is None else _CODECS.get(_class(codec), _class(codec))
    image_kind = None
    if codec_name == "image":
        suffix = _attributes(codec).get("_image_codec")
        image_kind = suffix.lstrip(".").replace("jpg", "jpeg") if isinstance(suffix, str) else "png"
    return Declared(name, _type(dtype), tuple(sizes), codec_name, image_kind, bool(nullable))


def _is_size(size: Any) -> bool:
    return size is None or (type(size) is int and -1 <= size < 2**63)


def _class(instance: Any) -> str:
    if not isinstance(instance, Node):
        raise Damage("a codec is no object")
    if instance.name in _RECONSTRUCTORS and instance.arguments:
        instance = instance.arguments[0]
    name = instance.name if isinstance(instance, Node) else ""
    return name if "." in name else "unnamed"


def _type(dtype: Any) -> str:
    if not isinstance(dtype, Node):
        return "object"
    if dtype.kind == "call" and dtype.arguments and isinstance(code := dtype.arguments[0], str):
        # An instance such as np.dtype("f4"), where a class is usual.
        return {"U": "string", "S": "bytes"}.get(code[:1]) or _DTYPE_CODES.get(code, "object")
    return _TYPES.get(dtype.name.rpartition(".")[2], "object")
