"""A function as a workload: call it many times, and wait for the work that the calls began.

An item is a loop of calls, so the clock's cost is in none of them.
"""

import inspect
import math
import operator
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import repeat
from typing import Any, TypeAlias

from feedrate.agent.errors import UsageError
from feedrate.agent.items.leaves import leaves
from feedrate.agent.items.meter import Meter
from feedrate.agent.loaders.framework import framework_of
from feedrate.agent.loaders.loader import Layout
from feedrate.agent.loaders.pipeline import bind
from feedrate.agent.settings import Settings
from feedrate.agent.workload import Workload
from feedrate.microbench.frameworks.adapter import WITH_RUNTIME, Call, adapter_of, loaded

# Makes this many calls, and returns when their work is done.
Loop: TypeAlias = Callable[[int], None]

# Long beside a barrier's tens of microseconds, and short beside a comparison's slices of 10 ms.
ITEM_SECONDS = 0.004
# The best of this many loops is taken, so that a busy machine does not decide the warning.
_LOOKS = 3
_EMPTY_CALLS = 1000


@dataclass(frozen=True)
class Prepared:
    """A function that has been called once, so that tracing and compiling are behind it."""

    loop: Loop
    facts: Settings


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
    return Prepared(_loop_for(call, first), facts)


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
    empty = _plain_loop(lambda: None)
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


def _loop_for(call: Call, first: Any) -> Loop:
    """`first` is what a call has returned, and shows what waiting the others need."""
    if inspect.isawaitable(first):
        calls, awaited = _awaiting(call, first), None
    else:
        awaited = _waiter(first)
        calls = _plain_loop(call) if awaited is None else _waiting(call, awaited)
        if awaited:
            awaited(first)
    # JAX's barrier has a cost, and results that are waited for make it needless.
    has_jax_result = awaited and any(hasattr(leaf, "block_until_ready") for leaf in leaves(first))
    names = [name for name in loaded() if not (name == "jax" and has_jax_result)]
    barriers = [barrier for name in names if (barrier := adapter_of(name).barrier())]

    def loop(count: int) -> None:
        calls(count)
        for barrier in barriers:
            barrier()

    loop(0)
    return loop


def _plain_loop(call: Call) -> Loop:
    def loop(count: int) -> None:
        function = call  # a local name is the cheapest to look up
        for _ in repeat(None, count):
            function()

    return loop


def _waiting(call: Call, wait: Callable[[Any], Any]) -> Loop:
    def loop(count: int) -> None:
        for _ in repeat(None, count):
            wait(call())

    return loop


def _awaiting(call: Call, first: Awaitable[Any]) -> Loop:
    import asyncio  # slow to import, and seldom needed
    from concurrent.futures import ThreadPoolExecutor

    events = asyncio.new_event_loop()
    # A thread of its own, since a notebook's already runs an event loop.
    thread = ThreadPoolExecutor(1)

    async def calls(count: int) -> None:
        for _ in repeat(None, count):
            await call()

    thread.submit(events.run_until_complete, first).result()
    return lambda count: thread.submit(events.run_until_complete, calls(count)).result()


def _waiter(first: Any) -> Callable[[Any], Any] | None:
    """A lone value is waited for directly, as walking a result costs microseconds."""
    return _wait_of(first) or (_wait_for_all if any(map(_wait_of, leaves(first))) else None)


def _wait_for_all(result: Any) -> None:
    for leaf in leaves(result):
        if wait := _wait_of(leaf):
            wait(leaf)


def _wait_of(value: Any) -> Callable[[Any], Any] | None:
    if isinstance(value, Future):
        return lambda future: _wait_for_all(future.result())
    adapter = framework_of(value)
    return adapter.wait if adapter and adapter.is_asynchronous(value) else None
