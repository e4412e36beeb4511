"""Load the user's object that a source names."""

from __future__ import annotations

import builtins
import difflib
import importlib
import os
import pickle
import sys
import types
from dataclasses import dataclass
from typing import Any

from ..case import Case
from ..errors import UsageError
from ..loaders import pipeline
from ..workload import Workload
from .training_step import with_step
from .unguarded import Loading

# The name under which multiprocessing runs a script again in a spawned worker. Loading it under
# the same name keeps its `__main__` block from running, and lets the worker find its classes.
SCRIPT_NAME = "__mp_main__"


class UnsendableError(Exception):
    """A live source was pickled, but cannot be rebuilt in another process."""


@dataclass(frozen=True)
class NamedSource:
    """`file.py:name` or `package.module:name`."""

    location: str
    attribute: str
    is_file: bool
    # Pickled, since they are the user's objects, which only the trial is to open.
    arguments: bytes | None = None

    def build(self, case: Case) -> Workload:
        return pipeline.build(*self.load(), case, self.attribute)

    def load(self) -> tuple[Any, dict[str, Any]]:
        """The object, and the keyword arguments for it."""
        with Loading(self.location, self.attribute) as loading:
            found = _find(self, _module(self, loading), loading)
        return found, pickle.loads(self.arguments) if self.arguments else {}

    def load_module(self) -> types.ModuleType:
        with Loading(self.location, self.attribute) as loading:
            return _module(self, loading)

    def load_step(self) -> Any:
        """A second object of the user's. The file that holds the pipeline is not run again."""
        module = sys.modules.get(SCRIPT_NAME)
        with Loading(self.location, self.attribute) as loading:
            if not self.is_file:
                module = _import(self.location)
            elif module is None or getattr(module, "__file__", None) != self.location:
                folder, file = os.path.split(self.location)
                sys.path.append(folder)
                name = f"{file[:-3]}_step"
                module = sys.modules[name] = _new_module(name, self.location)
                exec(loading.code_of(self.location, name), vars(module))
            return _find(self, module, loading)


@dataclass(frozen=True)
class LiveSource:
    """A function or a pipeline handed over in Python, pickled with its arguments."""

    # None where it cannot be pickled; the inline runner then holds the object itself.
    payload: bytes | None
    sys_path: tuple[str, ...] = ()

    @property
    def can_be_sent(self) -> bool:
        return self.payload is not None

    def build(self, case: Case) -> Workload:
        return pipeline.build(*self.load(), case)

    def load(self) -> tuple[Any, dict[str, Any]]:
        assert self.payload is not None
        sys.path[:] = self.sys_path
        try:
            found, arguments = pickle.loads(self.payload)
        except Exception as error:
            raise UnsendableError(f"{type(error).__name__}: {error}") from error
        _send_main_by_value()
        return found, arguments

    def load_step(self) -> Any:
        return self.load()[0]


def build_workload(case: Case) -> Workload:
    workload = case.source.build(case)
    if case.step is None:
        return workload
    return with_step(workload, case.step.source.load_step(), case.step.replay)


def _find(source: NamedSource, module: types.ModuleType, loading: Loading) -> Any:
    found: Any = module
    for name in source.attribute.split("."):
        if not hasattr(found, name):
            if loading.training:
                raise loading.refusal(f"nothing else makes {name!r}")
            raise UsageError(_no_such_name(source, name, found))
        found = getattr(found, name)
    return found


def _module(source: NamedSource, loading: Loading) -> types.ModuleType:
    return _run_file(source.location, loading) if source.is_file else _import(source.location)


def _run_file(path: str, loading: Loading) -> types.ModuleType:
    """Set up what `python file.py` does, and run the file."""
    module = sys.modules["__main__"] = sys.modules[SCRIPT_NAME] = _new_module(SCRIPT_NAME, path)
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    sys.argv[:] = [path]
    exec(loading.code_of(path, SCRIPT_NAME), vars(module))
    return module


def _new_module(name: str, path: str) -> types.ModuleType:
    module = types.ModuleType(name)
    vars(module).update(__file__=path, __builtins__=builtins)
    return module


def _import(name: str) -> types.ModuleType:
    sys.path.insert(0, os.getcwd())  # as `python -m` does
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise UsageError(
            f"There is no module {error.name!r} here. Run from the folder that holds it, "
            "or name a file: file.py:name."
        ) from None


def _no_such_name(source: NamedSource, name: str, owner: Any) -> str:
    own = [
        key
        for key, value in getattr(owner, "__dict__", {}).items()
        if not key.startswith("_") and not isinstance(value, types.ModuleType)
    ]
    close = difflib.get_close_matches(name, own, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"It has: {', '.join(own[:12]) or 'none'}."
    return f"{source.location} has no {source.attribute!r} outside its __main__ block. {hint}"


def _send_main_by_value() -> None:
    """Let spawned workers receive classes from a notebook, which they cannot import."""
    from multiprocessing.reduction import ForkingPickler

    def reducer_override(_pickler: Any, value: Any) -> Any:
        if isinstance(value, (type, types.FunctionType)) and value.__module__ == "__main__":
            # It came here in the source's payload, and was rebuilt by cloudpickle.
            return pickle.loads, (sys.modules["cloudpickle"].dumps(value),)
        return NotImplemented

    if "cloudpickle" in sys.modules:
        ForkingPickler.reducer_override = reducer_override  # type: ignore[method-assign]
