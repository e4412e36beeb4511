"""What the script is doing around a loader. Nothing here imports or starts a framework."""

from __future__ import annotations

import os
import sys
import sysconfig
import threading
from collections.abc import Iterator
from types import FrameType

_FRAMEWORKS = ("tensorflow", "keras", "torch", "jax", "grain", "numpy")
# In the order in which launchers that nest, such as srun around torchrun, should be believed.
_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
_OWN_FOLDER = os.path.dirname(os.path.dirname(__file__))
_PYTHONS_OWN = (sysconfig.get_path("stdlib") + os.sep, "<frozen")
_SCRIPTS = sysconfig.get_path("scripts")


def frames() -> Iterator[FrameType]:
    """From the innermost outwards, without the hook's own."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if not frame.f_code.co_filename.startswith(_OWN_FOLDER + os.sep):
            yield frame
        frame = frame.f_back


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def users_lines() -> tuple[str, ...]:
    """The `path:line` of each call in the user's own code, innermost first."""
    return tuple(map(_where, _users(list(frames()))))


def users_call() -> tuple[str, str | None]:
    """The library function that the user's innermost line has called, and that line."""
    stack = list(frames())
    for frame in _users(stack)[:1]:
        return stack[max(stack.index(frame) - 1, 0)].f_code.co_name, _where(frame)
    return stack[0].f_code.co_name, None


def _users(stack: list[FrameType]) -> list[FrameType]:
    """For a script that is itself installed, they are those outside Python and the frameworks."""
    own, installed = [], []
    for frame in stack:
        path = frame.f_code.co_filename
        # The outermost frame of a console script is the launcher that pip wrote.
        is_launcher = frame.f_back is None and os.path.dirname(path) == _SCRIPTS
        if is_launcher or package_of(frame) in _FRAMEWORKS or "__autograph_generated" in path:
            continue
        if "site-packages" in path or "dist-packages" in path:
            installed.append(frame)
        elif not path.startswith(_PYTHONS_OWN):
            own.append(frame)
    return own or installed


def _where(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def top_level_place() -> tuple[str, int] | None:
    """The file and line that the script's top level has got to, if it is running."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    place, script = None, vars(sys.modules["__main__"])
    while frame is not None:
        if frame.f_globals is script and frame.f_code.co_name == "<module>":
            place = frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back
    return place


def is_evaluating() -> bool:
    """Whether this thread is known not to be training."""
    torch = sys.modules.get("torch")
    if torch is not None and not torch.is_grad_enabled():
        return True
    return any(
        frame.f_code.co_name in ("evaluate", "predict") and package_of(frame) == "keras"
        for frame in frames()
    )


def rank() -> int | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    values = (os.environ.get(name, "") for name in _RANK_VARIABLES)
    return next((int(value) for value in values if value.isdecimal()), None)


def asynchronous_device() -> str | None:
    """A device in use that goes on with a step after the call for it has returned."""
    modules = sys.modules
    for name in ("cuda", "xpu"):
        if getattr(modules.get(f"torch.{name}"), "is_initialized", bool)():
            return name.upper()
    if "torch_xla" in modules:
        return "XLA"
    if (
        sys.platform == "darwin"
        and "torch" in modules
        and modules["torch"].backends.mps.is_available()
    ):
        return "MPS"
    if getattr(modules.get("jax._src.xla_bridge"), "_backends", None):
        return "JAX"
    context = getattr(modules.get("tensorflow.python.eager.context"), "_context", None)
    devices = getattr(context, "_logical_devices", None) or ()
    return next((each.device_type for each in devices if each.device_type != "CPU"), None)


def versions() -> dict[str, str]:
    loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in _FRAMEWORKS}
    found = {name: str(version) for name, version in loaded.items() if version}
    return {"python": sys.version.split()[0], **found}
