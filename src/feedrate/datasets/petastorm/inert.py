"""Read a pickle as plain data. Nothing that it names is imported, built or called."""

import pickletools
import re
import warnings
from dataclasses import dataclass, field
from typing import Any

from feedrate.datasets.faults import Damage, OverLimit
from feedrate.datasets.limits import MAX_SCHEMA_BYTES, MAX_SCHEMA_DEPTH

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

    def holding(self, values: list[Any]) -> "Node":
        below = max((value.depth for value in values if isinstance(value, Node)), default=0)
        self.depth = max(self.depth, below + 1)
        if self.depth > MAX_SCHEMA_DEPTH:
            raise OverLimit(f"it nests deeper than the limit of {MAX_SCHEMA_DEPTH}")
        return self


def read_pickle(data: bytes) -> Any:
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
            self.stack.append(Node(_FROM_MARK.get(name, "tuple"), items=items).holding(items))
        elif name in _ADDED or name in ("APPENDS", "SETITEMS", "ADDITEMS"):
            items = self._pop(_ADDED[name]) if name in _ADDED else self._to_mark()
            _node(self.stack[-1]).holding(items).items.extend(items)
        elif name in ("GLOBAL", "STACK_GLOBAL"):
            words = argument.split(" ") if name == "GLOBAL" else self._pop(2)
            if not all(isinstance(word, str) for word in words):
                raise ValueError("a name is not text")
            self.stack.append(Node("name", ".".join(words)))
        elif name in _CALL_SIZES:
            callee, arguments = map(_node, self._pop(_CALL_SIZES[name])[:2])
            call = Node("call", callee.name, arguments=arguments.items)
            self.stack.append(call.holding([callee, arguments]))
        elif name == "BUILD":
            state = self.stack.pop()
            _node(self.stack[-1]).holding([state]).state = state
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
