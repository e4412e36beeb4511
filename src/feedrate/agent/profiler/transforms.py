"""Find a dataset's transforms by their structure: callable attributes, and lists of them."""

from __future__ import annotations

import functools
import inspect
from types import CodeType, FrameType
from typing import Any

from ..user_code import first_argument, is_users_file, label, variables, where
from .stage import FETCHING, TRANSFORMING, Stage

# Wrappers around wrappers, the datasets of a concatenation, and the links of one chain.
_DEEPEST = 6
_WIDEST = 64
_MOST_KNOWN = 2048
CALL_NAMES = ("__call__", "forward")

# By id. Each entry holds its object, so that the id cannot come to mean another.
_objects: dict[int, tuple[Any, Stage]] = {}
_links: dict[int, dict[int, Stage]] = {}
_codes: dict[int, tuple[CodeType, Stage | None]] = {}


def forget() -> None:
    for table in (_objects, _links, _codes):
        table.clear()


def learn(dataset: Any, package: str, depth: int = 0) -> None:
    """`package` defines the base classes of the library's datasets."""
    if len(_objects) > _MOST_KNOWN and not depth:
        forget()
    for place, (name, value) in enumerate(list(getattr(dataset, "__dict__", {}).items())):
        name, rank = name.lstrip("_"), TRANSFORMING + place / 100
        several = type(value) in (list, tuple)
        if _is_chain(value):
            _learn_links(name, value, rank, 1e-4)
        elif several or _is_dataset(value, package):
            for inner in value[:_WIDEST] if several else [value]:
                if depth < _DEEPEST and _is_dataset(inner, package):
                    learn(inner, package, depth + 1)
        elif _is_transform(value) and getattr(value, "__self__", None) is not dataset:
            _learn_transform(name, value, rank, 1e-4)


def stage_of(frame: FrameType) -> Stage | None:
    """The transform that a frame runs, if it is one's."""
    if known := _codes.get(id(frame.f_code)):
        return known[1]
    if frame.f_code.co_name not in CALL_NAMES:
        return None
    called = first_argument(frame)
    if id(called) not in _objects and _links_of(called) and len(_objects) <= _MOST_KNOWN:
        # A chain that the dataset reaches some other way, as a global or through a closure.
        _learn_transform(type(called).__name__, called, TRANSFORMING + 5, 1e-4)
    if links := _links.get(id(called)):
        # The loop's variable tells which link runs, also one that has no frame of its own.
        for value in list(variables(frame).values()):
            if id(value) in links:
                return links[id(value)]
    return _objects.get(id(called), (None, None))[1]


def _learn_transform(name: str, value: Any, rank: float, step: float) -> Stage:
    if id(value) in _objects:
        return _objects[id(value)][1]
    code = _code_of(value)
    written = code and is_users_file(code.co_filename)
    origin = where(code, None) if code and written else None
    stage = Stage(f"{name} {label(value)}", "transform", rank, FETCHING, origin)
    _objects[id(value)] = value, stage
    if links := _links_of(value):
        _links[id(value)] = _learn_links(name, links, rank, step)
    elif code:
        # Closures of one function share their code, which then does not tell them apart.
        shared = _codes.get(id(code), (code, stage))[1] != stage
        _codes[id(code)] = code, None if shared else stage
    return stage


def _learn_links(name: str, links: Any, rank: float, step: float) -> dict[int, Stage]:
    return {
        id(link): _learn_transform(f"{name}[{place}]", link, rank + (place + 1) * step, step / 100)
        for place, link in enumerate(links)
    }


def _links_of(value: Any) -> list[Any]:
    for held in list(getattr(value, "__dict__", {}).items()):
        # Of dicts, only the one in which a torch Module keeps its children.
        links = list(held[1].values()) if held[0] == "_modules" else held[1]
        if _is_chain(links) and held[0] != "args":  # which it would only pass on
            return list(links)
    return []


def _is_chain(value: Any) -> bool:
    listed = type(value) in (list, tuple) and 0 < len(value) <= _WIDEST
    return listed and all(map(_is_transform, value))


def _is_transform(value: Any) -> bool:
    return callable(value) and not isinstance(value, type)


def _is_dataset(value: Any, package: str) -> bool:
    kind = type(value)
    if callable(value) or not (hasattr(kind, "__getitem__") or hasattr(kind, "__iter__")):
        return False
    if any(base.__module__.startswith(package) for base in kind.__mro__):
        return True
    code = _code_of(getattr(kind, "__getitem__", None) or kind.__iter__)
    return code is not None and is_users_file(code.co_filename)


def _code_of(value: Any) -> CodeType | None:
    while isinstance(value, functools.partial):
        value = value.func
    value = value.__func__ if inspect.ismethod(value) else value
    return inspect.unwrap(value).__code__ if inspect.isfunction(value) else None
