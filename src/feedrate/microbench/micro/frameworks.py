"""What timing a single call needs of a framework. Each has it in its own `calls.py`."""

import importlib
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias, cast

Call: TypeAlias = Callable[[], Any]

WITH_RUNTIME = ("tensorflow", "torch", "jax")
# A profile takes about 5 kB a call with its Python-level trace.
MOST_PROFILED_CALLS = 100


class Calls(Protocol):
    def barrier(self) -> Call | None:
        """A function that waits for all the work begun so far, if any can be outstanding."""

    def small_op(self, op: Callable[[Any, Any], Any], mode: str) -> Call:
        """`op` bound to two small arrays of ones."""

    def profiling(self, folder: str, python: bool) -> AbstractContextManager[None]:
        """The framework's profiler, writing below `folder`."""


def calls_of(framework: str) -> Calls:
    return cast(Calls, importlib.import_module(f"feedrate.microbench.frameworks.{framework}_calls"))


def loaded() -> list[str]:
    return [name for name in WITH_RUNTIME if sys.modules.get(name)]
