"""What the benchmarks need of a framework. Each has it in its own `NAME_calls.py`."""

import importlib
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, cast

from feedrate.agent.settings import Settings
from feedrate.agent.spans import Activity
from feedrate.model.transfer import TransferShape

if TYPE_CHECKING:  # it imports numpy, which the user's code must be the first to do
    from feedrate.microbench.frameworks.arrays import Link

Call: TypeAlias = Callable[[], Any]

# Those whose work can outlast a call, and which have a profiler.
WITH_RUNTIME = ("tensorflow", "torch", "jax")
# A profile takes about 5 kB a call with its Python-level trace.
MOST_PROFILED_CALLS = 100


@dataclass(frozen=True)
class ProductShape:
    """Products of square matrices, on this many cores."""

    framework: str
    cores: int
    size: int
    # Which of TensorFlow's "devs", "inter" and "intra" equal `cores`. The others are 1.
    follow: tuple[str, ...] = ()
    constants: bool = False


@dataclass(frozen=True)
class Products:
    # Returns when its products are done.
    call: Call
    per_call: int = 1
    facts: Settings = field(default_factory=dict)

    def traced(self, calls: int) -> Activity | None:
        """Make some calls, and give the framework's own account of them, if it has one."""
        return None


class Adapter(Protocol):
    """NumPy's lacks `barrier` and `profiling`, which are asked only of those `WITH_RUNTIME`."""

    def barrier(self) -> Call | None:
        """A function that waits for all the work begun so far, if any can be outstanding."""

    def profiling(self, folder: str, python: bool) -> AbstractContextManager[None]:
        """The framework's profiler, writing below `folder`."""

    def small_op(self, op: Callable[[Any, Any], Any], mode: str) -> Call:
        """For `micro`: `op` bound to two small arrays of ones."""

    def products(self, source: ProductShape) -> Products:
        """For `cores`. Thread pools are made once, so this must be the framework's first use."""

    def link(self, source: TransferShape) -> "Link":
        """For `transfer`: the calls of a path that has no server."""


def adapter_of(framework: str) -> Adapter:
    """Imports the framework."""
    return cast(Adapter, importlib.import_module(f"{__package__}.{framework}_calls"))


def loaded() -> list[str]:
    return [name for name in WITH_RUNTIME if sys.modules.get(name)]
