"""TensorFlow's execution modes, its barrier and its profiler."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import FrameType
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context

from feedrate.microbench.micro.frameworks import Call


def barrier() -> Call | None:
    if not tf.executing_eagerly():
        return None  # a session call returns finished values
    if any(device.device_type != "CPU" for device in tf.config.list_logical_devices()):
        sync_devices: Call = tf.test.experimental.sync_devices
        return sync_devices
    # Also for code that turns asynchronous execution on by itself.
    wait: Call = context.async_wait
    return wait


def in_mode(call: Call, mode: str) -> Call:
    """Sets the mode for the rest of this thread's life."""
    tf.config.experimental.set_synchronous_execution(mode != "async")
    compiled: Call = tf.function(lambda: call()) if mode == "function" else call
    return compiled


def is_constant(compiled: Any) -> bool:
    """Whether a `tf.function` takes or gives nothing, so that the optimiser may drop its work."""
    graph = compiled.get_concrete_function().graph
    effects = {op.type for op in graph.get_operations() if getattr(op, "_is_stateful", True)}
    # Reading a variable makes an input, and is no reason to keep what is computed from it.
    return not (effects - {"ReadVariableOp"} or (graph.inputs and graph.outputs))


def small_op(op: Callable[[Any, Any], Any], mode: str) -> Call:
    tf.config.experimental.set_synchronous_execution(mode != "async")
    # As arguments: a graph would hold captured tensors this small as constants, and fold them.
    return partial(tf.function(op) if mode == "function" else op, tf.ones((2, 2)), tf.ones((2, 2)))


@contextlib.contextmanager
def profiling(folder: str, python: bool) -> Iterator[None]:
    # TensorFlow's own Python tracer records nothing in some builds, so it is never relied on.
    options = tf.profiler.experimental.ProfilerOptions(python_tracer_level=0)
    with (
        tf.profiler.experimental.Profile(folder, options),
        _python_calls() if python else contextlib.nullcontext(),
    ):
        yield


@contextlib.contextmanager
def _python_calls() -> Iterator[None]:
    """Make each of this thread's calls an event of the profile, named as xprof expects."""
    from tensorflow.python.profiler.internal._pywrap_traceme import TraceMe

    running: list[Any] = []

    def note(frame: FrameType, event: str, builtin: Any) -> None:
        if event == "call":
            code = frame.f_code
            file = os.path.basename(code.co_filename)
            running.append(TraceMe(f"${file}:{code.co_firstlineno} {code.co_name}"))
        elif event == "c_call":
            running.append(TraceMe(f"${getattr(builtin, '__qualname__', 'built-in')}"))
        elif running:  # else a return from a call that began before the trace
            running.pop().Stop()

    earlier = sys.getprofile()
    sys.setprofile(note)
    try:
        yield
    finally:
        sys.setprofile(earlier)
        while running:
            running.pop().Stop()
