"""TensorFlow: its modes, barrier and profiler, products in a session, and its transfer paths."""

import contextlib
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

from feedrate.agent.errors import CaseSkippedError
from feedrate.agent.spans import Activity
from feedrate.datasets.engines.tensorflow.step_stats import TracedSteps
from feedrate.microbench.frameworks.adapter import Call, Products, ProductShape
from feedrate.microbench.frameworks.arrays import Array, Link, Pattern, operands
from feedrate.model.transfer import TransferShape

v1 = tf.compat.v1
# A server stops being reachable once nothing refers to it.
_servers: list[Any] = []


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


@dataclass(frozen=True)
class _SessionProducts(Products):
    session: Any = None
    targets: Any = None
    feeds: Any = None

    def traced(self, calls: int) -> Activity:
        steps = TracedSteps()
        for _ in range(calls):
            steps.run(self.session, self.targets, self.feeds)
        return steps.activity()


def products(source: ProductShape) -> Products:
    """One product for each core, placed round-robin on the session's CPU devices."""
    devices, inter, intra = (
        source.cores if name in source.follow else 1 for name in ("devs", "inter", "intra")
    )
    matrices = operands(source.size)
    feeds: dict[Any, Any] = {}

    def operand(matrix: Any, index: int) -> Any:
        """Each product has its own, or the optimiser would compute one product for all."""
        if source.constants:
            return tf.constant(matrix + index)
        placeholder = v1.placeholder(tf.float32, matrix.shape)
        feeds[placeholder] = matrix
        return placeholder

    with v1.Graph().as_default() as graph:
        targets = []
        for index in range(source.cores):
            with tf.device(f"/CPU:{index % devices}"):
                left, right = (operand(matrix, index) for matrix in matrices)
                # The op and not its value, whose way back to Python is not arithmetic.
                targets.append(tf.matmul(left, right, name=f"product_{index}").op)
    config = v1.ConfigProto(
        device_count={"CPU": devices, "GPU": 0},
        inter_op_parallelism_threads=inter,
        intra_op_parallelism_threads=intra,
    )
    session = v1.Session(graph=graph, config=config)
    placed = _placed(session, targets, feeds)
    return _SessionProducts(
        partial(session.run, targets, feeds),
        per_call=source.cores,
        facts={
            "devices": devices,
            "inter_op_threads": inter,
            "intra_op_threads": intra,
            "products_run": placed.total(),
            "placement": ", ".join(f"{count} on {name}" for name, count in placed.items()),
            "setting": _setting(devices, inter, intra),
        },
        session=session,
        targets=targets,
        feeds=feeds,
    )


def _placed(session: Any, targets: list[Any], feeds: dict[Any, Any]) -> Counter[str]:
    """The products on each device in the graphs that really run, after every optimisation."""
    metadata = v1.RunMetadata()
    session.run(targets, feeds, v1.RunOptions(output_partition_graphs=True), metadata)
    numbers = [
        int(re.findall(r"\d+", node.device)[-1])
        for graph in metadata.partition_graphs
        for node in graph.node
        if "MatMul" in node.op
    ]
    return Counter(f"CPU:{number}" for number in sorted(numbers))


def _setting(devices: int, inter: int, intra: int) -> str:
    lines = [
        f"tf.config.threading.set_inter_op_parallelism_threads({inter})",
        f"tf.config.threading.set_intra_op_parallelism_threads({intra})",
    ]
    if devices > 1:
        lines.append(
            'tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], '
            f"[tf.config.LogicalDeviceConfiguration()] * {devices})"
        )
    return "\n".join(lines)


def link(source: TransferShape, target: str = "") -> Link:
    """`target` is the address of a server, for the paths that have one."""
    route = source.route
    if route.device == "cuda":
        return _Cuda()
    # Of the two calls that share memory, one is a session's feed.
    feeds = route.path == "view" and source.direction == "from-python"
    if route.path == "session" or route.server or feeds:
        return _Session(source, target)
    tf.config.set_visible_devices([], "GPU")
    return _Eager(route.path)


def serve() -> str:
    """Start a server, and give its address. It listens on every interface, whatever it is told."""
    _servers.append(tf.distribute.Server.create_local_server(config=_on_the_cpu()))
    return str(_servers[-1].target)


def _on_the_cpu() -> Any:
    return v1.ConfigProto(device_count={"GPU": 0})


class _Eager(Link):
    def __init__(self, path: str) -> None:
        self._path = path

    def sender(self, array: Array) -> Call:
        if self._path == "dlpack":
            # The array must be aligned, or the first op on this tensor aborts the process.
            return lambda: tf.experimental.dlpack.from_dlpack(array.__dlpack__())
        return partial(tf.convert_to_tensor, array)

    def fetcher(self, pattern: Pattern) -> Call:
        tensor = tf.convert_to_tensor(pattern.array())
        if self._path == "dlpack" and not hasattr(tensor, "__dlpack__"):
            raise CaseSkippedError(f"NumPy cannot take DLPack from TensorFlow {tf.__version__}.")
        calls: dict[str, Call] = {
            "eager": tensor.numpy,
            "view": partial(np.asarray, tensor),
            "dlpack": partial(np.from_dlpack, tensor),
        }
        return calls[self._path]


class _Cuda(Link):
    def __init__(self) -> None:
        devices = tf.config.list_physical_devices("GPU")
        if not devices:
            raise CaseSkippedError(f"TensorFlow {tf.__version__} sees no CUDA device.")
        for device in devices:
            tf.config.experimental.set_memory_growth(device, True)

    def sender(self, array: Array) -> Call:
        return partial(self._send, array)

    def fetcher(self, pattern: Pattern) -> Call:
        tensor = self._send(pattern.array())
        if "GPU" not in tensor.backing_device:
            raise CaseSkippedError(f"TensorFlow keeps {pattern.dtype} on the host. Change --dtype.")
        # A tensor keeps the host copy that it has once made. Its identity is a new handle.
        return lambda: tf.identity(tensor).numpy()

    def _send(self, array: Array) -> Any:
        with tf.device("GPU:0"):
            tensor = tf.identity(tf.convert_to_tensor(array))
        tf.test.experimental.sync_devices()
        return tensor


def _repeats(values: Any, period: Any, elements: int) -> Any:
    """By broadcasting, since a tiled copy to compare with would take longer than a transfer."""
    length = tf.size(period, tf.int64)
    rest = elements % length
    rows = tf.reshape(values[: elements - rest], [-1, length])
    ends_alike = tf.reduce_all(tf.equal(values[elements - rest :], period[:rest]))
    return tf.logical_and(tf.reduce_all(tf.equal(rows, period)), ends_alike)


class _Session(Link):
    """The pattern is made and checked where the variable is, as a trip over gRPC takes seconds."""

    def __init__(self, source: TransferShape, target: str) -> None:
        graph, elements = v1.Graph(), source.elements
        with graph.as_default():
            self._fed = v1.placeholder(source.dtype, [elements])
            variable = tf.Variable(self._fed)
            self._assign = variable.assign(self._fed, read_value=False)
            self._read = variable.read_value()
            self._period = v1.placeholder(source.dtype, [None])
            repeats = -(-elements // tf.size(self._period, tf.int64))
            tiled = tf.tile(self._period, [repeats])[:elements]
            self._fill = variable.assign(tiled, read_value=False)
            self._is_equal = _repeats(self._read, self._period, elements)
        self._session = v1.Session(target, graph, _on_the_cpu())

    def sender(self, array: Array) -> Call:
        return partial(self._session.run, self._assign, {self._fed: array})

    def fetcher(self, pattern: Pattern) -> Call:
        self._session.run(self._fill, {self._period: pattern.period})
        return partial(self._session.run, self._read)

    def holds(self, result: Any, pattern: Pattern) -> bool:
        return bool(self._session.run(self._is_equal, {self._period: pattern.period}))
