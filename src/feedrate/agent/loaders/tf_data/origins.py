"""Which line of the user's added a stage, or an op inside a traced function."""

from __future__ import annotations

import os
import sys
import traceback
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from ...user_code import end_of_call, is_users_file

_ORIGIN = "_feedrate_origin"
_CONVERTED = "__autograph_generated_file"
_TENSORFLOW = os.path.join(os.path.dirname(tf.__file__), "python", "")
_DATASET_METHODS = os.path.join(_TENSORFLOW, "data", "ops", "")
_DECORATORS = os.path.join(_TENSORFLOW, "util", "")


@dataclass(frozen=True)
class Line:
    where: str
    function: str


@dataclass(frozen=True)
class Origin:
    where: str
    # The library function, such as `image_dataset_from_directory`, that added the stage for it.
    helper: str | None
    # What the user's line has called, and where that call ends.
    called: str = ""
    end: tuple[int, ...] = ()


def is_users(path: str) -> bool:
    return _CONVERTED not in path and (is_users_file(path) or path == "<string>")


def note_origin(dataset: Any, *_: Any) -> None:
    """Called as a stage is made."""
    helper, called = None, ""
    for frame, line in traceback.walk_stack(sys._getframe(2)):  # past the patch's wrapper
        code = frame.f_code
        if is_users(code.co_filename):
            vars(dataset)[_ORIGIN] = Origin(
                f"{code.co_filename}:{line}", helper, called, end_of_call(frame)
            )
            return
        if not code.co_filename.startswith(_DECORATORS):
            called = code.co_name
            helper = None if code.co_filename.startswith(_DATASET_METHODS) else code.co_name


def origin(dataset: Any) -> Origin | None:
    found: Origin | None = getattr(dataset, _ORIGIN, None)
    return found


def traced_graphs(dataset: Any) -> dict[str, Any]:
    """The graphs of a stage's functions and of all that those call, by name."""
    found: dict[str, Any] = {}

    def visit(name: str | bytes, graph: Any) -> None:
        found[tf.compat.as_str(name)] = graph
        for inner_name, inner in getattr(graph, "_functions", {}).items():
            inner_graph = getattr(inner, "cached_graph", None) or getattr(inner, "graph", None)
            if inner_graph is not None and tf.compat.as_str(inner_name) not in found:
                visit(inner_name, inner_graph)

    for wrapper in wrappers(dataset):
        if hasattr(wrapper.function, "graph"):
            visit(wrapper.function.name, wrapper.function.graph)
    return found


def wrappers(dataset: Any) -> list[Any]:
    """TensorFlow's records of the functions that a stage was given."""
    return list(getattr(dataset, "_functions", list)())


def op_line(op: Any) -> Line | None:
    """The innermost line of the user's that was running when an op was traced."""
    for frame in reversed(list(getattr(op, "traceback", None) or ())):
        if is_users(frame.filename):
            return Line(f"{frame.filename}:{frame.lineno}", frame.name)
    return None


def source_line(where: str, function: str) -> Line | None:
    """The user's own line for one at which the profiler saw a function running."""
    path, _, number = where.rpartition(":")
    return _converted(path, int(number)) if _CONVERTED in path else Line(where, function)


def _converted(path: str, number: int) -> Line | None:
    """A function that is defined inside a mapped one runs as AutoGraph rewrote it."""
    try:
        from tensorflow.python.autograph.impl.api import _TRANSPILER

        for by_options in list(_TRANSPILER._cache._cache.values()):
            for factory in by_options.values():
                found = factory.source_map.get((path, number))
                if found and is_users(found.loc.filename):
                    return Line(f"{found.loc.filename}:{found.loc.lineno}", found.function_name)
    except (AttributeError, ImportError):
        pass  # the stage's own line has to do
    return None


def adding_line(dataset: Any) -> str | None:
    """The line that added a stage. Unless it was noted, a function's arguments remember it."""
    if noted := origin(dataset):
        return noted.where
    for graph in traced_graphs(dataset).values():
        for op in graph.get_operations()[:1]:
            if line := op_line(op):
                return line.where
    return None
