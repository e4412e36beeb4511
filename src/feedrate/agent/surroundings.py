"""What the script is doing around a loader. Nothing here imports or starts a framework."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType

from .user_code import FRAMEWORK_PACKAGES, frames, package_of

# In the order in which launchers that nest, such as srun around torchrun, should be believed.
_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
# As torchrun, Open MPI, MPICH and Slurm say it.
_SIZE_VARIABLES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")


def top_level_place() -> tuple[str, int] | None:
    """The file and line that the script's top level has got to, if it is running."""
    frame = _top_level_frame()
    return (frame.f_code.co_filename, frame.f_lineno) if frame else None


def is_interactive() -> bool:
    """At Python's prompt, or in a notebook."""
    return hasattr(sys, "ps1")


def running_cell() -> CodeType | None:
    """The statement that a prompt or a notebook is running. It is compiled anew for each run."""
    frame = _top_level_frame() if is_interactive() else None
    return frame.f_code if frame else None


def _top_level_frame() -> FrameType | None:
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    found, script = None, vars(sys.modules["__main__"])
    while frame is not None:
        if frame.f_globals is script and frame.f_code.co_name == "<module>":
            found = frame
        frame = frame.f_back
    return found


def is_evaluating() -> bool:
    """Whether this thread is known not to be training."""
    torch = sys.modules.get("torch")
    if torch is not None and not torch.is_grad_enabled():
        return True
    return _is_in_keras("evaluate", "predict")


def is_fitting() -> bool:
    return _is_in_keras("fit")


def _is_in_keras(*methods: str) -> bool:
    return any(each.f_code.co_name in methods and package_of(each) == "keras" for each in frames())


def autograd_counter() -> Callable[[], int] | None:
    """It counts the nodes that this thread has added to PyTorch's graphs, as training does.

    A hook on the optimizers would tell as much, but `torch.compile` would trace it.
    """
    return getattr(sys.modules.get("torch.autograd"), "_get_sequence_nr", None)


def is_keras_reading() -> bool:
    """Whether it is Keras itself, and not a callback of the user's, that has asked for an item."""
    callers = (each for each in map(package_of, frames()) if each != "tensorflow")
    return next(callers, None) in ("keras", "tf_keras")


def rank() -> int | None:
    return _of_the_group("get_rank", _RANK_VARIABLES)


def world_size() -> int:
    size = _of_the_group("get_world_size", _SIZE_VARIABLES)
    return 1 if size is None else size


def _of_the_group(getter: str, variables: tuple[str, ...]) -> int | None:
    """A figure from PyTorch's process group, or from the launcher where there is no group."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return int(getattr(distributed, getter)())
    values = (os.environ.get(name, "") for name in variables)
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
    loaded = {
        name: getattr(sys.modules.get(name), "__version__", None) for name in FRAMEWORK_PACKAGES
    }
    found = {name: str(version) for name, version in loaded.items() if version}
    return {"python": sys.version.split()[0], **found}
