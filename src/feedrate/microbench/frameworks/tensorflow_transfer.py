"""TensorFlow's ways to and from NumPy: eagerly, or through a session and a variable."""

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from feedrate.agent.errors import CaseSkippedError
from feedrate.microbench.transfer.link import Call, Link
from feedrate.microbench.transfer.pattern import Array, Pattern
from feedrate.model.transfer import TransferShape

v1 = tf.compat.v1

# A server stops being reachable once nothing refers to it.
_servers: list[Any] = []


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
            expected = tf.tile(self._period, [repeats])[:elements]
            self._fill = variable.assign(expected, read_value=False)
            self._is_equal = tf.reduce_all(tf.equal(self._read, expected))
        self._session = v1.Session(target, graph, _on_the_cpu())

    def sender(self, array: Array) -> Call:
        return partial(self._session.run, self._assign, {self._fed: array})

    def fetcher(self, pattern: Pattern) -> Call:
        self._session.run(self._fill, {self._period: pattern.period})
        return partial(self._session.run, self._read)

    def holds(self, result: Any, pattern: Pattern) -> bool:
        return bool(self._session.run(self._is_equal, {self._period: pattern.period}))
