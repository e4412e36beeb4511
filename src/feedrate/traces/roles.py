"""What an event means for the input verdict, by the names that each profiler uses."""

import enum
import re

from feedrate.agent import spans

# The readers' category for an event with a `step_num`, which is how TensorFlow and JAX mark steps.
NUMBERED_STEP = "numbered step"
# Ops that block until a queue or a tf.data iterator delivers.
_INPUT_OP = re.compile(
    r"(?:.*:)?(?:Queue(?:Dequeue|DequeueMany|DequeueUpTo)(?:V2)?"
    r"|IteratorGetNext(?:Sync|AsOptional)?(?:Op::DoCompute)?)"
)
# PyTorch repeats each annotation on the GPU's streams, around the kernels that it launched.
_WRAPPER_CATEGORIES = ("Trace", "gpu_user_annotation")


class Role(enum.IntEnum):
    WORK = enum.auto()
    WRAPPER = enum.auto()
    OWN_STEP = enum.auto()
    OWN_WAIT = enum.auto()
    PROFILER_STEP = enum.auto()
    LOADER_WAIT = enum.auto()
    NUMBERED_STEP = enum.auto()
    SESSION_START = enum.auto()
    OP_WAIT = enum.auto()


# These only mark out time, so they are not ranked as operations.
MARKERS = frozenset([Role.WRAPPER, Role.OWN_STEP, Role.PROFILER_STEP, Role.NUMBERED_STEP])
# A session's graph starts with this node on each device.
SESSION_START = "_SOURCE"


def role_of(name: str, category: str, is_own: bool) -> Role:
    if is_own and category in (spans.WAIT, spans.STEP):
        return Role.OWN_WAIT if category == spans.WAIT else Role.OWN_STEP
    if category in _WRAPPER_CATEGORIES or name.startswith("PyTorch Profiler ("):
        return Role.WRAPPER
    if name.startswith("ProfilerStep#"):
        return Role.PROFILER_STEP
    if category == NUMBERED_STEP:
        return Role.NUMBERED_STEP
    if name.startswith("enumerate(DataLoader)#"):
        return Role.LOADER_WAIT
    if name == SESSION_START:
        return Role.SESSION_START
    return Role.OP_WAIT if _INPUT_OP.fullmatch(name) else Role.WORK
