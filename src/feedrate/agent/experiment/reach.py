"""What a loader's code can reach in the job's process: its variables, its streams, its position."""

from __future__ import annotations

import contextlib
import functools
import gc
import io
import itertools
import numbers
import os
import queue
import socket
import stat
import sys
import types
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from ..loaders.framework import packages_of
from ..loaders.kept_iterators import OWN, is_loaders_iterator, own_iterator
from ..loaders.proxies import original_of
from ..user_code import instructions, is_users_file

# The nearest objects come first. Beyond so many, and so many of one container, they are the data.
MOST_OBJECTS = 2000
MOST_PARTS = 32
# The value of a variable that is not set.
MISSING = object()
# Their objects are plumbing: logs, and pools of connections that a copy opens anew.
_CLOSED = {
    *("logging", "tqdm", "loguru", "rich", "wandb", "tensorboard", "tensorboardX"),
    *("threading", "queue", "multiprocessing", "concurrent", "asyncio"),
    *("urllib3", "requests", "httpx", "aiohttp", "botocore", "boto3", "fsspec", "google"),
    *("tensorflow", "pandas", "pyarrow", "pathlib", "typing"),
    *("accelerate.accelerator", "accelerate.state"),
}
# What is read through these is gone. The list cannot be whole, so a fork also loses its sockets.
_BROKERS = {"socket", "zmq", "kafka", "confluent_kafka", "pika", "redis", "reverb", "websocket"}
# Their classes bring no code that would use an instance's attributes.
_RECORDS = {"builtins", "abc", "typing", "argparse", "types", "collections.abc"}
# A library calls these methods without the user's code naming them.
_PROTOCOL = ("iter", "next", "getitem", "getitems", "call", "len", "getattr", "enter", "exit")
# Code that names one of these may use any attribute.
_REFLECTION = {"getattr", "vars", "__dict__", "asdict"}
_SCALARS = (bool, int, float, str, bytes, type(None))
_CONTAINERS = (list, tuple, set, frozenset, deque)
_MUTABLE = (list, dict, set, deque)
_AGENT = __name__.rpartition(".experiment.")[0]


class Slot(NamedTuple):
    """A variable: an attribute, a global, one of an enclosing function, or an entry of a dict."""

    space: Any
    name: Any
    # Whether it is the user's, and can be set.
    is_users: bool

    @property
    def value(self) -> Any:
        return self.space.get(self.name, MISSING)

    def set(self, value: Any) -> None:
        if value is MISSING:
            del self.space[self.name]
        else:
            self.space[self.name] = value


class _Attribute(NamedTuple):
    """As a `Slot`'s space, where no dict holds the value."""

    owner: Any
    name: str

    def get(self, _: str, default: Any) -> Any:
        try:
            return object.__getattribute__(self.owner, self.name)
        except (AttributeError, ValueError):
            return default

    def __setitem__(self, _: str, value: Any) -> None:
        object.__setattr__(self.owner, self.name, value)

    def __delitem__(self, _: str) -> None:
        object.__delattr__(self.owner, self.name)


class Reach:
    """Of an object that only the user's code looks into, it has the parts that this code names."""

    def __init__(self, roots: Iterable[Any], apart: Iterable[Any] = ()) -> None:
        """Nothing is looked at in or through the objects that are `apart`."""
        self.objects: list[Any] = []
        self.slots: list[Slot] = []
        self._names = {f"__{name}__" for name in _PROTOCOL}
        self._unnamed: defaultdict[str, list[Slot]] = defaultdict(list)
        self._apart = {id(each): each for each in apart}
        # By their ids, the objects that the user's code holds itself.
        self._users: set[int] = set()
        self._waiting: deque[tuple[Any, bool]] = deque((root, False) for root in roots)
        seen = dict(self._apart)
        while self._waiting and len(self.objects) < MOST_OBJECTS:
            value, is_users = self._waiting.popleft()
            value = original_of(value)
            if type(value) not in _SCALARS and value is not MISSING and id(value) not in seen:
                seen[id(value)] = value
                self.objects.append(value)
                self._users.update([id(value)] * is_users)
                with contextlib.suppress(Exception):  # its attributes are the user's
                    self._open(value, is_users)
        self._waiting.clear()
        self._unnamed.clear()

    @property
    def seeks(self) -> bool:
        """Whether its code sets the position of a file that it holds."""
        return "seek" in self._names and any(isinstance(e, io.IOBase) for e in self.objects)

    def state(self) -> list[Any]:
        """For each slot and each object, a value that differs once that has changed."""
        values = [*(slot.value for slot in self.slots), *self.objects]
        return [None if id(value) in self._apart else signature(value) for value in values]

    def changed_since(self, state: list[Any], numbers_only: bool = False) -> str | None:
        """Something that has, in words."""
        changed = (i for i, pair in enumerate(zip(state, self.state())) if pair[0] != pair[1])
        for place in changed:
            slot = self.slots[place] if place < len(self.slots) else None
            if slot and (not numbers_only or (slot.is_users and is_number(slot.value))):
                return f"`{slot.name}`"
            if not numbers_only:
                return f"a {type(self.objects[place - len(self.slots)]).__name__}"
        return None

    def containers(self) -> list[Any]:
        return [each for each in self.objects if type(each) in _MUTABLE]

    def sources(self, users_only: bool = False) -> list[Any]:
        """The iterators and streams that give each of their records only once.

        An iterator of the user's own class is none: its state is in its parts.
        """
        found = []
        for value in self.objects:
            with contextlib.suppress(Exception):
                if (id(value) in self._users or not users_only) and self._is_source(value):
                    found.append(value)
        return found

    def stream(self, is_indexed: bool) -> str | None:
        """What the loader reads that cannot be read twice. A database, read by key, can be."""
        if {"sys", "stdin"} <= self._names:
            return "standard input"
        for value in self.objects:
            with contextlib.suppress(Exception):
                iterators = filter(is_loaders_iterator, (value, own_iterator(value)))
                if any(getattr(each, "_workers", None) for each in iterators):
                    return "a queue"
                if kind := _stream_kind(value, is_indexed):
                    return kind
        return None

    def _is_source(self, value: Any) -> bool:
        kind = type(value)
        if issubclass(kind, io.IOBase):
            return bool(value.readable() and not (self.seeks and value.seekable()))
        if hasattr(kind, "__next__"):
            is_ours = kind.__module__.startswith(_AGENT)
            return not (is_ours or is_users_object(value) or is_loaders_iterator(value))
        return kind is not types.ModuleType and bool(_stream_kind(value, False))

    def _open(self, value: Any, is_users: bool) -> None:
        kind = type(value)
        if issubclass(kind, dict):
            for name, each in list(itertools.islice(dict.items(value), MOST_PARTS)):
                self._add(
                    Slot(value, name, is_users and kind is dict and is_number(each)), is_users
                )
        elif issubclass(kind, _CONTAINERS) and kind.__module__ in ("builtins", "collections"):
            self._follow(itertools.islice(value, MOST_PARTS), is_users)
        elif kind in (types.MethodType, staticmethod, classmethod):
            self._follow([getattr(value, "__self__", None), value.__func__], is_users)
        elif kind is property:
            self._follow([value.fget], is_users)
        elif kind is functools.partial:
            self._follow([value.func, *value.args, *value.keywords.values()], is_users)
        elif kind is types.FunctionType and value.__globals__.get("__name__", "").startswith(
            _AGENT
        ):
            self._follow([getattr(value, "__wrapped__", None)], is_users)  # and not the hook
        elif kind is types.FunctionType:
            cells = dict(zip(value.__code__.co_freevars, value.__closure__ or ()))
            self._open_code(value.__code__, value.__globals__, cells, value.__defaults__ or ())
        elif kind is types.GeneratorType:
            self._open_generator(value, value.gi_frame)
        elif kind is types.ModuleType:
            if (path := vars(value).get("__file__")) and is_users_file(path):
                self._add_if_named(Slot(vars(value), name, True) for name in vars(value))
        elif issubclass(kind, type):
            self._add_if_named(_members(value))
        elif not _CLOSED & {packages_of(kind)[0], kind.__module__}:
            self._open_instance(value, is_users)

    def _open_instance(self, value: Any, is_users: bool) -> None:
        kind = type(value)
        own = [base for base in kind.__mro__ if _is_users_class(base)]
        is_record = all(base in own or base.__module__ in _RECORDS for base in kind.__mro__)
        space = _Attribute(value, "__dict__").get("", {})
        if hasattr(kind, "__next__") and not (own or space):  # as `map` and `islice`
            self._follow(gc.get_referents(value), is_users)
        elif kind.__module__.startswith(_AGENT):  # a stand-in for the user's function
            self._follow(space.values(), True)
        elif is_loaders_iterator(value):  # which may serve every epoch, while these serve one
            self._follow(map(space.get, ("_sampler_iter", "_dataset_fetcher")), False)
        else:
            is_users = bool(own) or (is_users and is_record)
            idle = None if own_iterator(value) is None else OWN  # it starts afresh at each `iter`
            slots = [Slot(space, name, is_users) for name in space if name != idle]
            for slot in _members(kind):
                is_stored = type(slot.value) is types.MemberDescriptorType
                slots += [
                    Slot(_Attribute(value, slot.name), slot.name, True) if is_stored else slot
                ]
            if is_users and is_record:
                self._add_if_named(slots)
            else:
                for slot in slots:
                    if slot.name != "__init__":
                        self._add(slot, is_users)

    def _open_generator(self, generator: Any, frame: types.FrameType) -> None:
        # The iterator of a `for` is on its stack, and in no variable.
        held, variables = gc.get_referents(generator, frame), dict(frame.f_locals)
        cells = {
            name: cell
            for cell in held
            for name in frame.f_code.co_freevars
            if type(cell) is types.CellType
            and _Attribute(cell, "cell_contents").get("", MISSING) is variables.get(name)
        }
        parts = [*variables.values(), *(each for each in held if hasattr(type(each), "__next__"))]
        self._open_code(frame.f_code, frame.f_globals, cells, parts)

    def _open_code(
        self, code: types.CodeType, space: Any, cells: dict[str, Any], parts: Iterable[Any]
    ) -> None:
        """A library's globals are its own affair."""
        is_users = is_users_file(code.co_filename)
        for name, cell in cells.items():
            self._add(Slot(_Attribute(cell, "cell_contents"), name, is_users), is_users)
        self._follow(parts, is_users)
        if is_users:
            names, global_names = _names_in(code)
            for name in global_names & space.keys():
                self._add(Slot(space, name, True), True)
            self._names |= names
            named = list(self._unnamed) if names & _REFLECTION else names
            self._add_if_named([slot for name in named for slot in self._unnamed.pop(name, ())])

    def _add_if_named(self, slots: Iterable[Slot]) -> None:
        is_any = self._names & _REFLECTION
        for slot in slots:
            if slot.name in self._names or (is_any and not slot.name.startswith("__")):
                self._add(slot, True)
            else:
                self._unnamed[slot.name].append(slot)

    def _add(self, slot: Slot, holds_users: bool) -> None:
        self.slots.append(slot)
        self._waiting.append((slot.value, holds_users))

    def _follow(self, values: Iterable[Any], is_users: bool) -> None:
        self._waiting.extend((value, is_users) for value in values)


def is_number(value: Any) -> bool:
    return issubclass(type(value), numbers.Real)


def is_users_object(value: Any) -> bool:
    return any(map(_is_users_class, type(value).__mro__))


def signature(value: Any) -> Any:
    """It differs once the value has been replaced, or in most cases changed in place."""
    kind = type(value)
    if kind in _SCALARS:
        return value if value == value else "not a number"
    with contextlib.suppress(Exception):
        if kind in _MUTABLE:
            start = itertools.islice(value, MOST_PARTS)
            return id(value), len(value), [hash(e) if type(e) in _SCALARS else id(e) for e in start]
        if hasattr(kind, "_version"):  # PyTorch counts the writes to a tensor
            return id(value), value._version
        if kind.__module__ == "numpy" and hasattr(kind, "flat"):
            return id(value), value.flat[:MOST_PARTS].tobytes()
    return id(value)


def _is_users_class(kind: type) -> bool:
    path = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return kind.__module__ == "__main__" or bool(path and is_users_file(path))


def _members(kind: type) -> list[Slot]:
    own = (vars(base) for base in kind.__mro__ if _is_users_class(base))
    return [Slot(space, name, False) for space in own for name in space]


@functools.lru_cache(maxsize=1024)
def _names_in(code: types.CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """All, and those of globals: `self.data` must not pass for the loop's own `data`."""
    own = {each.argval for _, each in instructions(code) if each.opname.endswith("_GLOBAL")}
    inner = [_names_in(each) for each in code.co_consts if isinstance(each, types.CodeType)]
    names = frozenset(code.co_names).union(*(each for each, _ in inner))
    return names, frozenset(own).union(*(each for _, each in inner))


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
