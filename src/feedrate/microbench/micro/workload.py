"""A function as a workload. An item is a loop of calls, so the clock's cost is in none of them."""

import inspect
import math
import operator
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from feedrate.agent.case import Case
from feedrate.agent.errors import UsageError
from feedrate.agent.items.leaves import leaves
from feedrate.agent.items.meter import Meter
from feedrate.agent.loaders.loader import Layout
from feedrate.agent.loaders.pipeline import bind, parameters_of, refuse_allocator
from feedrate.agent.settings import Settings
from feedrate.agent.trial.sources import LiveSource, NamedSource
from feedrate.agent.workload import Workload
from feedrate.microbench.micro.calls import Loop, loop_for, plain_loop
from feedrate.microbench.micro.frameworks import WITH_RUNTIME, Call, calls_of

# Long beside a barrier's tens of microseconds, and short beside a comparison's slices of 10 ms.
ITEM_SECONDS = 0.004
# The best of this many loops is taken, so that a busy machine does not decide the warning.
_LOOKS = 3
_EMPTY_CALLS = 1000


def _ten_ops(x: Any, y: Any) -> Any:
    return ((((x * y + y) * y + y) * y + y) * y + y) * y + y


OPS: dict[str, Callable[[Any, Any], Any]] = {"add": lambda x, y: x + y, "10 ops": _ten_ops}


@dataclass(frozen=True)
class Prepared:
    """A function that has been called once, so that tracing and compiling are behind it."""

    loop: Loop
    facts: Settings


@dataclass(frozen=True)
class MicroSource:
    """A function to call over and over. The case's settings are its keyword arguments."""

    function: NamedSource | LiveSource
    # TensorFlow's execution mode. None runs it as it is written.
    mode: str | None = None

    @property
    def can_be_sent(self) -> bool:
        return isinstance(self.function, NamedSource) or self.function.can_be_sent

    def build(self, case: Case) -> Workload:
        return of_function(*self.function.load(), case)


@dataclass(frozen=True)
class DispatchSource:
    """A built-in op on arrays so small that it costs only its dispatch."""

    framework: str
    mode: str
    op: str

    def build(self, case: Case) -> Workload:
        return calibrated(prepare(_small_op(self)))


def of_function(function: Any, arguments: dict[str, Any], case: Case) -> Workload:
    """The case's settings are keyword arguments too, apart from those that the harness applies."""
    assert isinstance(case.source, MicroSource)
    mode = case.source.mode
    passed = {name: value for name, value in case.settings.items() if name != "mode" or not mode}
    if not (callable(function) and "allocator" in parameters_of(function)):
        refuse_allocator(passed)
    elif case.process.allocator:
        passed["allocator"] = case.process.allocator
    return calibrated(prepare(bound(function, arguments | passed, case.name), mode))


def bound(function: Any, arguments: dict[str, Any], name: str) -> Call:
    if not callable(function):
        raise UsageError(f"{name} is a {type(function).__name__}. Name a function to time.")
    call = bind(function, arguments, name)
    return call if arguments else function  # a wrapper's cost would be in every call


def prepare(call: Call, mode: str | None = None) -> Prepared:
    facts: Settings = {}
    if mode:
        from feedrate.microbench.frameworks import tensorflow_calls as tensorflow

        # Once as it is written: it may be a set-up, or make variables, which a graph cannot.
        if _is_set_up(returned := call()):
            call, facts["set_up"] = returned, True
        call = tensorflow.in_mode(call, mode)
        if mode == "function":
            facts["constant_graph"] = tensorflow.is_constant(call)
    first = call()
    if not mode and _is_set_up(first):
        call, facts["set_up"] = first, True
        first = call()
    if isinstance(first, Iterator) or inspect.isasyncgen(first):
        facts["lazy_type"] = type(first).__name__
    for name in WITH_RUNTIME:
        if any(type(leaf).__module__.startswith(name) for leaf in leaves(first)):
            facts["returns"] = name
    return Prepared(loop_for(call, first), facts)


def calibrated(prepared: Prepared, now: Callable[[], float] = time.perf_counter) -> Workload:
    loop = prepared.loop

    def timed(loop: Loop, count: int) -> float:
        began = now()
        loop(count)
        return now() - began

    count = 1
    while (seconds := timed(loop, count)) < ITEM_SECONDS / 4:
        count *= 4
    if seconds < 4 * ITEM_SECONDS:
        seconds = min(seconds, *(timed(loop, count) for _ in range(_LOOKS - 1)))
    call_seconds = seconds / count
    empty = plain_loop(lambda: None)
    empty_seconds = min(timed(empty, _EMPTY_CALLS) for _ in range(_LOOKS)) / _EMPTY_CALLS
    loops = math.ceil(ITEM_SECONDS / call_seconds)

    def items() -> Iterator[int]:
        count = loops
        while True:
            seconds = timed(loop, count)
            yield count
            if seconds < ITEM_SECONDS / 4:  # it was calibrated before it had warmed up
                count *= 2

    return Workload(
        kind="calls",
        start_epoch=items,
        meter_for=lambda _: Meter("declared-batching", operator.index, size_bytes=lambda _: 0),
        layout=Layout(endless=True),
        pipeline=loop,
        facts={
            **prepared.facts,
            "loops": loops,
            "empty_call_seconds": empty_seconds,
            "empty_call_share": min(1.0, empty_seconds / call_seconds),
        },
    )


def _is_set_up(returned: Any) -> bool:
    """Whether a function only prepares, and returns the function that is to be timed."""
    if not callable(returned) or isinstance(returned, type):
        return False
    try:
        parameters = inspect.signature(returned).parameters.values()
    except (TypeError, ValueError):  # many built-ins have none
        return False
    # Not a model or a layer, whose `*args` hide what it needs.
    return all(each.default is not each.empty for each in parameters)


def _small_op(source: DispatchSource) -> Call:
    op = OPS[source.op]
    if source.framework != "numpy":
        return calls_of(source.framework).small_op(op, source.mode)
    import numpy as np

    return partial(op, np.ones((2, 2), np.float32), np.ones((2, 2), np.float32))
