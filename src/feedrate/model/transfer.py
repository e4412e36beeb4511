"""The ways in which an array can pass between a framework and Python."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from feedrate.agent.settings import Settings

Direction: TypeAlias = Literal["to-python", "from-python"]
DIRECTIONS: tuple[Direction, ...] = ("to-python", "from-python")
# The types that an array may have, and the size of an element of each.
ELEMENT_BYTES = {
    "float16": 2,
    "float32": 4,
    "float64": 8,
    "int8": 1,
    "int16": 2,
    "int32": 4,
    "int64": 8,
    "uint8": 1,
    "bool": 1,
}
DTYPES = tuple(ELEMENT_BYTES)


@dataclass(frozen=True)
class Route:
    """A framework's path on a device. `microbench/frameworks/` makes the calls."""

    framework: str
    path: str
    # The timed call, as a user would write it.
    to_python: str
    from_python: str
    device: str = "cpu"
    # How many arrays its processes hold at their peak, rounded up from what was measured.
    copies: int = 4
    # Only for planning. Whether memory is shared is found out in a trial.
    meant_to_share: bool = False
    server: Literal["in-process", "worker"] | None = None

    def call(self, direction: str) -> str:
        return self.to_python if direction == "to-python" else self.from_python


_SESSION = ("session.run(variable)", "session.run(assign, {placeholder: array})")
_EAGER = ("tensor.numpy()", "tf.convert_to_tensor(array)")
_MEMCPY = "np.copyto(warm_buffer, array)"

MEMCPY = Route("numpy", "memcpy", _MEMCPY, _MEMCPY, copies=3)
ROUTES = (
    Route("tensorflow", "eager", *_EAGER),
    Route("tensorflow", "session", *_SESSION, copies=5),
    Route("tensorflow", "in-process-server", *_SESSION, copies=6, server="in-process"),
    Route("tensorflow", "grpc", *_SESSION, copies=10, server="worker"),
    Route(
        "tensorflow",
        "view",
        "np.asarray(tensor)",
        "session.run(assign, {placeholder: aligned_array})",
        meant_to_share=True,
    ),
    Route(
        "tensorflow",
        "dlpack",
        "np.from_dlpack(tensor)",
        "tf.experimental.dlpack.from_dlpack(aligned_array.__dlpack__())",
        meant_to_share=True,
    ),
    Route("tensorflow", "eager", *_EAGER, device="cuda"),
    Route("torch", "copy", "tensor.clone().numpy()", "torch.tensor(array)"),
    Route("torch", "view", "tensor.numpy()", "torch.from_numpy(array)", meant_to_share=True),
    Route(
        "torch", "dlpack", "np.from_dlpack(tensor)", "torch.from_dlpack(array)", meant_to_share=True
    ),
    Route("torch", "pageable", "tensor.cpu()", 'tensor.to("cuda")', device="cuda"),
    Route(
        "torch",
        "pinned",
        'tensor.to("cpu", non_blocking=True)',
        'pinned_tensor.to("cuda", non_blocking=True)',
        device="cuda",
        copies=6,
    ),
    Route("jax", "copy", "np.array(x)", "jax.device_put(array)"),
    Route("jax", "view", "jax.device_get(x)", "jax.device_put(aligned_array)", meant_to_share=True),
    Route(
        "jax",
        "dlpack",
        "np.from_dlpack(x)",
        "jax.dlpack.from_dlpack(aligned_array)",
        meant_to_share=True,
    ),
    Route("jax", "pageable", "jax.device_get(x)", "jax.device_put(array)", device="cuda"),
    Route(
        "jax",
        "pinned",
        'jax.device_put(x, x.sharding.with_memory_kind("pinned_host"))',
        'jax.device_put(pinned, pinned.sharding.with_memory_kind("device"))',
        device="cuda",
        copies=6,
    ),
    Route("numpy", "copy", "array.copy()", "array.copy()"),
)


def is_memcpy(settings: Settings) -> bool:
    """Whether a case is the machine's own copy, which the others are held against."""
    return settings.get("path") == MEMCPY.path


@dataclass(frozen=True)
class TransferShape:
    route: Route
    direction: Direction
    dtype: str
    elements: int
    warmup_calls: int = 0
    allow_open_port: bool = False
    # An earlier trial has found that the two sides share no memory.
    is_known_to_copy: bool = False

    @property
    def size_bytes(self) -> int:
        return self.elements * ELEMENT_BYTES[self.dtype]


@dataclass(frozen=True, kw_only=True)
class Transfer:
    """What a transfer's result has beyond any other. docs/run-file.md describes every key."""

    call: str
    size_bytes: int
    latency_seconds: float
    memcpy_share: float | None = None
    # The ends of its 95% interval.
    memcpy_share_low: float | None = None
    memcpy_share_high: float | None = None
    fixed_seconds: float | None = None
    allocator_line: str | None = None
    flame_graphs: dict[str, str] = field(default_factory=dict)
