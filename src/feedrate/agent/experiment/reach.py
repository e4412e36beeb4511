"""What a loader's code can reach in the job's process: its variables, its streams, its position."""

from __future__ import annotations

import contextlib
import functools
import io
import itertools
import os
import queue
import socket
import stat
import sys
import types
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from ..loaders.framework import packages_of
from ..user_code import instructions, is_users_file

# The nearest objects come first. Beyond so many, and so many of one container, they are the data.
MOST_OBJECTS = 2000
MOST_PARTS = 32
# Their objects are plumbing: log streams, and pools of connections that a copy opens anew.
_CLOSED = {
    *("logging", "tqdm", "threading", "queue", "multiprocessing", "concurrent", "asyncio"),
    *("urllib3", "requests", "httpx", "aiohttp", "botocore", "boto3", "fsspec", "google"),
    *("tensorflow", "pandas", "pyarrow", "pathlib", "typing"),
}
# What is read through these is gone. The list cannot be whole, so a fork also loses its sockets.
_BROKERS = {"socket", "zmq", "kafka", "confluent_kafka", "pika", "redis", "reverb", "websocket"}
_SCALARS = (bool, int, float, str, bytes, type(None))
_CONTAINERS = (list, tuple, set, frozenset, deque)


class Slot(NamedTuple):
    """A variable: an attribute, a global or an entry of a dict."""

    space: dict[Any, Any]
    name: Any
    is_users: bool

    @property
    def value(self) -> Any:
        return self.space.get(self.name)

    @property
    def is_users_number(self) -> bool:
        return self.is_users and type(self.value) in (int, float)


class Reach:
    def __init__(self, roots: Iterable[Any], apart: Iterable[Any] = ()) -> None:
        """Nothing is looked at in or through the objects that are `apart`."""
        self.objects: list[Any] = []
        self.slots: list[Slot] = []
        self._names: set[str] = set()
        self._apart = {id(each): each for each in apart}
        seen, waiting = dict(self._apart), deque(roots)
        while waiting and len(self.objects) < MOST_OBJECTS:
            value = waiting.popleft()
            if type(value) not in _SCALARS and id(value) not in seen:
                seen[id(value)] = value
                self.objects.append(value)
                with contextlib.suppress(Exception):  # its attributes are the user's
                    waiting.extend(self._parts(value))

    def state(self) -> list[Any]:
        """For each slot, a value that differs once the slot has changed."""
        values = (slot.value for slot in self.slots)
        return [None if id(value) in self._apart else _signature(value) for value in values]

    def changed_since(self, state: list[Any], numbers_only: bool = False) -> str | None:
        """The name of a variable that has."""
        pairs = zip(self.slots, state, self.state())
        changed = (slot for slot, then, now in pairs if then != now)
        return next((str(s.name) for s in changed if s.is_users_number or not numbers_only), None)

    def iterators(self) -> list[Any]:
        """Those in a variable of the user's, which may outlast a pass."""
        values = (slot.value for slot in self.slots if slot.is_users)
        return [value for value in values if hasattr(type(value), "__next__")]

    def stream(self, is_indexed: bool) -> str | None:
        """What the loader reads that cannot be read twice. A database, read by key, can be."""
        if "stdin" in self._names:
            return "standard input"
        for value in self.objects:
            with contextlib.suppress(Exception):
                if kind := _stream_kind(value, is_indexed):
                    return kind
        return None

    def _parts(self, value: Any) -> list[Any]:
        kind = type(value)
        if issubclass(kind, dict):
            return self._slots_of(value, itertools.islice(dict.keys(value), MOST_PARTS), False)
        if issubclass(kind, _CONTAINERS) and kind.__module__ in ("builtins", "collections"):
            return list(itertools.islice(value, MOST_PARTS))
        if kind is types.MethodType:
            return [value.__self__, value.__func__]
        if kind is functools.partial:
            return [value.func, *value.args, *value.keywords.values()]
        if kind is types.FunctionType:
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            named = self._globals(value.__code__, value.__globals__)
            return [*cells, *(value.__defaults__ or ()), *named]
        if kind is types.GeneratorType and (frame := value.gi_frame):
            return [*frame.f_locals.values(), *self._globals(frame.f_code, frame.f_globals)]
        if issubclass(kind, (type, types.ModuleType)) or packages_of(kind)[0] in _CLOSED:
            return []
        own = [base for base in kind.__mro__ if _is_users_class(base)]
        methods = [each for base in own for each in vars(base).values() if callable(each)]
        space = object.__getattribute__(value, "__dict__")
        return [*self._slots_of(space, list(space), bool(own)), *methods]

    def _globals(self, code: types.CodeType, space: dict[str, Any]) -> list[Any]:
        """A library's globals are its own affair."""
        if not is_users_file(code.co_filename):
            return []
        self._names.update(code.co_names)
        return self._slots_of(space, _global_names(code) & space.keys(), True)

    def _slots_of(self, space: dict[Any, Any], names: Iterable[Any], is_users: bool) -> list[Any]:
        found = [Slot(space, name, is_users) for name in names]
        self.slots += found
        return [slot.value for slot in found]


def is_users_object(value: Any) -> bool:
    return any(map(_is_users_class, type(value).__mro__))


def _is_users_class(kind: type) -> bool:
    path = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return kind.__module__ == "__main__" or bool(path and is_users_file(path))


@functools.lru_cache(maxsize=1024)
def _global_names(code: types.CodeType) -> frozenset[str]:
    """Not `co_names`, where `self.data` would pass for the loop's own `data`."""
    own = {each.argval for _, each in instructions(code) if each.opname.endswith("_GLOBAL")}
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return frozenset(own).union(*map(_global_names, inner))


def _signature(value: Any) -> Any:
    kind = type(value)
    if kind in _SCALARS:
        return value if value == value else "not a number"
    with contextlib.suppress(Exception):
        if kind in (list, dict, set, deque):
            start = itertools.islice(value, MOST_PARTS)
            return id(value), len(value), [hash(e) if type(e) in _SCALARS else id(e) for e in start]
        if hasattr(kind, "_version"):  # PyTorch counts the writes to a tensor
            return id(value), value._version
        if kind.__module__ == "numpy" and hasattr(kind, "flat"):
            return id(value), value.flat[:MOST_PARTS].tobytes()
    return id(value)


def _stream_kind(value: Any, is_indexed: bool) -> str | None:
    kind = type(value)
    home = value.__name__ if kind is types.ModuleType else kind.__module__
    if issubclass(kind, (queue.Queue, queue.SimpleQueue)) or home == "multiprocessing.queues":
        return "a queue"
    if home == "multiprocessing.managers" and "Queue" in kind.__name__:
        return "a queue"
    if issubclass(kind, socket.socket) or (home.partition(".")[0] in _BROKERS and not is_indexed):
        return "a socket"
    if issubclass(kind, io.IOBase) or home == "multiprocessing.connection":
        number = value.fileno()
        is_read = value.readable() if callable(value.readable) else value.readable
        if is_read and not stat.S_ISREG(os.fstat(number).st_mode):
            return "a pipe"
    return None
