"""Call one function many times, and wait for the work that the calls began."""

import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from itertools import repeat
from typing import Any, TypeAlias

from feedrate.agent.items.leaves import leaves
from feedrate.agent.loaders.framework import framework_of
from feedrate.microbench.micro.frameworks import Call, calls_of, loaded

# Makes this many calls, and returns when their work is done.
Loop: TypeAlias = Callable[[int], None]


def loop_for(call: Call, first: Any) -> Loop:
    """`first` is what a call has returned, and shows what waiting the others need."""
    if inspect.isawaitable(first):
        calls, awaited = _awaiting(call, first), None
    else:
        awaited = _waiter(first)
        calls = plain_loop(call) if awaited is None else _waiting(call, awaited)
        if awaited:
            awaited(first)
    # JAX's barrier has a cost, and results that are waited for make it needless.
    has_jax_result = awaited and any(hasattr(leaf, "block_until_ready") for leaf in leaves(first))
    names = [name for name in loaded() if not (name == "jax" and has_jax_result)]
    barriers = [barrier for name in names if (barrier := calls_of(name).barrier())]

    def loop(count: int) -> None:
        calls(count)
        for barrier in barriers:
            barrier()

    loop(0)
    return loop


def plain_loop(call: Call) -> Loop:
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
