"""Time, from outside, the classes that no library here knows and that may wrap a DataLoader.

A generator that has begun cannot be timed any more, so such a class has to be found before its
`__iter__` runs. That is when a DataLoader is made: it is its own class, or one of the user's.
"""

from __future__ import annotations

import inspect
import sys
import weakref
from collections.abc import Callable
from types import CodeType, ModuleType
from typing import Any

from ..loaders.libraries import LOADERS
from ..loaders.loader import Loader, library_loader, loader_for
from ..loaders.unknown_wrapper import WRAPPER
from ..user_code import (
    first_argument,
    frames,
    function_name,
    instructions,
    is_users_file,
    line_of,
    package_of,
    where,
)
from .entry import this_session
from .stand_ins import stand_in, time_class
from .wrappers import Found, Hook

_METHODS = ("__iter__", "__next__")
# A class with one of these is a batch, a container or a dataset.
_OF_OTHERS = ("to", "pin_memory", "__getitem__", "__contains__")
# Python's own, which work on each item or give it again.
_ITERATORS = ("map", "starmap", "cycle")
# Their generators and iterators pass each item on as it is.
_PASSING_ON = {"tqdm", "rich", "lightning_fabric", *(name.partition(".")[0] for name in LOADERS)}

_seen: weakref.WeakSet[type] = weakref.WeakSet()
_timed: weakref.WeakSet[type] = weakref.WeakSet()


class _OuterHook(Hook):
    def __init__(self) -> None:
        super().__init__(this_session(), loader_for(None))

    def watched(self, pipeline: Any, **known: Any) -> Found:
        if not is_timed_outside(pipeline):
            return None
        if not library_loader(pipeline):
            known["kind"] = type(pipeline).__name__
        return super().watched(pipeline, **known)

    def _loader_of(self, pipeline: Any) -> Loader:
        return loader_for(pipeline)


def is_timed_outside(pipeline: Any) -> bool:
    """Whether its class has been found, and this instance is timed in place of what it wraps."""
    if _timed.isdisjoint(type(pipeline).__mro__):
        return False
    loader = library_loader(pipeline) or WRAPPER
    return loader.owns(pipeline) and loader.is_timed_outside(pipeline, bool(this_session().taps))


def watch_subclass(kind: type) -> None:
    """One with an `__iter__` of its own."""
    if kind not in _timed:
        _time(kind, {"__iter__": vars(kind)["__iter__"]})


def watch_users_classes(others: tuple[type, ...]) -> None:
    """Each is looked at when it is first iterated, and left alone if it wraps no loader then."""
    for module in list(sys.modules.values()):
        space = vars(module) if type(module) is ModuleType else {}
        if not is_users_file(space.get("__file__") or "<none>"):
            continue
        for kind in list(space.values()):
            is_own = issubclass(type(kind), type) and kind.__module__ == space["__name__"]
            if is_own and kind not in _seen and not issubclass(kind, others):
                _seen.add(kind)
                _await_first_use(kind)


def untimed_wrapper() -> tuple[str, str] | None:
    """The name and the place of what is opening a loader just now, to work on its items.

    The name has `<locals>` in it if it is out of `--loader`'s reach.
    """
    callers = (each for each in frames() if package_of(each) not in _PASSING_ON)
    if (caller := next(callers, None)) is None:
        return None
    code, kind = caller.f_code, type(first_argument(caller))
    if code.co_name in _METHODS and (_adds_work(code) or not _is_generator(code)):
        return f"{kind.__qualname__}.{code.co_name}", where(code, None)
    if inspect.isfunction(fetch := inspect.getattr_static(kind, "next", None)):  # a prefetcher's
        return f"{kind.__qualname__}.next", where(fetch.__code__, None)
    if _is_generator(code) and _adds_work(code):
        scope = "<locals>." if code.co_flags & inspect.CO_NESTED else ""
        return scope + function_name(code), where(code, None)
    for line, each in instructions(code):
        used = each.argval if line == caller.f_lineno else None
        if isinstance(used, CodeType) and _is_generator(used) and _adds_work(used):
            return used.co_name, where(used, None)
        if each.opname.startswith("LOAD") and each.opname != "LOAD_CONST" and used in _ITERATORS:
            return f"{used}()", line_of(caller)
    return None


def _is_generator(code: CodeType) -> bool:
    return bool(code.co_flags & inspect.CO_GENERATOR)


def _adds_work(code: CodeType) -> bool:
    return any(each.opname.startswith(("CALL", "BINARY")) for _, each in instructions(code))


def _await_first_use(kind: type) -> None:
    originals = {name: vars(kind)[name] for name in _METHODS if name in vars(kind)}
    # A stand-in is of a class that `--loader` names.
    is_plain = all(
        inspect.isfunction(e) and not hasattr(e, "__wrapped__") for e in originals.values()
    )
    if not is_plain or any(hasattr(kind, name) for name in _OF_OTHERS):
        return

    def settle(instance: Any) -> None:
        for name, original in originals.items():
            setattr(kind, name, original)
        if not this_session().lane.inside and WRAPPER.owns(instance):
            _time(kind, originals)

    def first_use(name: str) -> Callable[[Any], Any]:
        def method(instance: Any) -> Any:
            this_session().harmless(None, settle, instance)
            return vars(kind)[name](instance)

        return method

    for name, original in originals.items():
        setattr(kind, name, stand_in(original, first_use(name)))


def _time(kind: type, originals: dict[str, Any]) -> None:
    _timed.add(kind)
    time_class(_OuterHook(), kind, originals)
