"""The fields that Petastorm's pickled Unischema declares.

The pickle is read as plain data. Nothing that it names is imported, built or called.
"""

import pickletools
import re
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedrate.datasets.faults import (
    MAX_SCHEMA_BYTES,
    MAX_SCHEMA_DEPTH,
    Damage,
    OverLimit,
    check_field_count,
)

# Opcodes that carry a number, text or bytes as their argument, which is all that they push.
_LITERALS = {"NONE"} | {
    opcode.name
    for opcode in pickletools.opcodes
    if re.fullmatch(
        r"(SHORT_)?(BIN)?(INT|LONG|FLOAT|STRING|UNICODE|BYTES|BYTEARRAY)\d?", opcode.name
    )
}
_EMPTY = {"EMPTY_TUPLE": "tuple", "EMPTY_LIST": "list", "EMPTY_DICT": "dict", "EMPTY_SET": "set"}
_FROM_MARK = {"TUPLE": "tuple", "LIST": "list", "DICT": "dict", "FROZENSET": "set"}
_TUPLE_SIZES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_ADDED = {"APPEND": 1, "SETITEM": 2}
_CALL_SIZES = {"REDUCE": 2, "NEWOBJ": 2, "NEWOBJ_EX": 3}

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


@dataclass(eq=False, repr=False)
class Node:
    """A container, a `name` from some module, or a `call` that unpickling would have made."""

    kind: str
    name: str = ""
    """For a name or a call: module and attribute, joined by a dot."""
    items: list[Any] = field(default_factory=list)
    """Of a mapping: key, value, key, value. They are never hashed, as that could recurse."""
    arguments: list[Any] = field(default_factory=list)
    state: Any = None
    depth: int = 1

    def above(self, values: list[Any]) -> "Node":
        """Itself, once its depth allows for these values."""
        below = max((value.depth for value in values if isinstance(value, Node)), default=0)
        self.depth = max(self.depth, below + 1)
        if self.depth > MAX_SCHEMA_DEPTH:
            raise OverLimit(f"it nests deeper than the limit of {MAX_SCHEMA_DEPTH}")
        return self


def _read_pickle(data: bytes) -> Any:
    if len(data) > MAX_SCHEMA_BYTES:
        raise OverLimit(f"its {len(data)} bytes are over the limit of {MAX_SCHEMA_BYTES}")
    machine, position = _Machine(), None
    try:
        with warnings.catch_warnings():
            # The text opcodes warn of each unknown escape in damaged bytes.
            warnings.simplefilter("ignore")
            for opcode, argument, position in pickletools.genops(data):  # noqa: B007
                machine.step(opcode.name, argument)
        return machine.stack.pop()
    except (ValueError, LookupError, OverflowError) as error:
        detail = str(error)[:100]
        raise Damage(f"it is no valid pickle past its byte {position or 0} ({detail})") from None


class _Machine:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self._outer: list[list[Any]] = []
        self._memo: dict[int, Any] = {}

    def step(self, name: str, argument: Any) -> None:
        if name in _LITERALS:
            self.stack.append(argument)
        elif name in ("NEWTRUE", "NEWFALSE"):
            self.stack.append(name == "NEWTRUE")
        elif name in ("PUT", "BINPUT", "LONG_BINPUT", "MEMOIZE"):
            self._memo[len(self._memo) if name == "MEMOIZE" else argument] = self.stack[-1]
        elif name in ("GET", "BINGET", "LONG_BINGET"):
            self.stack.append(self._memo[argument])
        elif name == "MARK":
            self._outer.append(self.stack)
            self.stack = []
            if len(self._outer) > MAX_SCHEMA_DEPTH:
                raise OverLimit(f"it nests deeper than the limit of {MAX_SCHEMA_DEPTH}")
        elif name in _EMPTY:
            self.stack.append(Node(_EMPTY[name]))
        elif name in _FROM_MARK or name in _TUPLE_SIZES:
            items = self._to_mark() if name in _FROM_MARK else self._pop(_TUPLE_SIZES[name])
            self.stack.append(Node(_FROM_MARK.get(name, "tuple"), items=items).above(items))
        elif name in _ADDED or name in ("APPENDS", "SETITEMS", "ADDITEMS"):
            items = self._pop(_ADDED[name]) if name in _ADDED else self._to_mark()
            _node(self.stack[-1]).above(items).items.extend(items)
        elif name in ("GLOBAL", "STACK_GLOBAL"):
            words = argument.split(" ") if name == "GLOBAL" else self._pop(2)
            if not all(isinstance(word, str) for word in words):
                raise ValueError("a name is not text")
            self.stack.append(Node("name", ".".join(words)))
        elif name in _CALL_SIZES:
            callee, arguments = map(_node, self._pop(_CALL_SIZES[name])[:2])
            call = Node("call", callee.name, arguments=arguments.items)
            self.stack.append(call.above([callee, arguments]))
        elif name == "BUILD":
            state = self.stack.pop()
            _node(self.stack[-1]).above([state]).state = state
        elif name == "POP" and self.stack:
            self.stack.pop()
        elif name in ("POP", "POP_MARK"):
            self._to_mark()
        elif name == "DUP":
            self.stack.append(self.stack[-1])
        elif name not in ("PROTO", "FRAME", "STOP"):
            raise ValueError(f"no schema uses the opcode {name}")

    def _to_mark(self) -> list[Any]:
        items, self.stack = self.stack, self._outer.pop()
        return items

    def _pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]


def _node(value: Any) -> Node:
    if not isinstance(value, Node):
        raise ValueError("a plain value stands where an object belongs")
    return value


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
    mapping = _attributes(_read_pickle(pickled)).get("_fields")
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
