"""Tell the user's code from libraries', and name places in it."""

from __future__ import annotations

import dis
import functools
import os
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FrameType
from typing import Any

from .profiler.state import STATE

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_AGENT = os.path.dirname(os.path.abspath(__file__))
_FEEDRATE = os.path.dirname(_AGENT) + os.sep
# The code that looks at a loader, whose time is none of the loader's.
PROBE = tuple(
    os.path.join(_AGENT, *name.split("/"))
    for name in (
        "profiler/", "hook/", "timeline/watched_loop", "timeline/ring", "items/watched_counts",
        "items/rough_sizes", "patches", "user_code", "surroundings", "import_hooks",
        "loaders/iterables", "loaders/hugging_face", "loaders/torch/stages", "loaders/torch/watch",
        "loaders/grain/stages", "loaders/grain/watch", "loaders/tf_data/watch",
    )
)  # fmt: skip
_INSTALLED = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")
_TYPED_IN = ("<stdin", "<ipython", "<python-input", "<console", "<cell")
_MADE_AT = "_feedrate_made_at"
_INTERRUPTIONS = {code for name, code in dis.opmap.items() if "JUMP" in name or name == "RESUME"}


def is_users(frame: FrameType) -> bool:
    path = frame.f_code.co_filename
    if path.startswith("<"):
        # Generated code, such as a dataclass's, has no line to show; `python -c` does.
        in_main = frame.f_globals.get("__name__") in ("__main__", "__mp_main__")
        generated = path != "<string>" or frame.f_code.co_name in ("__init__", "__eq__")
        return path.startswith(_TYPED_IN) or (in_main and not generated)
    return is_users_file(path)


def is_users_file(path: str) -> bool:
    if path.startswith(STATE.own):
        return True
    # Cython gives its frames the relative paths of sources that are not there.
    if path.endswith((".pyx", ".pxi")) or path.startswith(("<", _STANDARD_LIBRARY, _FEEDRATE)):
        return False
    return not any(part in path for part in _INSTALLED)


def where(code: CodeType, line: int | None) -> str:
    return f"{code.co_filename}:{line or code.co_firstlineno}"


def function_name(code: CodeType) -> str:
    """Without the functions that it is nested in, unless it has no name of its own."""
    parts = str(getattr(code, "co_qualname", code.co_name)).split(".<locals>.")
    return ".".join(parts[-2:]) if code.co_name.startswith("<") else parts[-1]


def instructions(code: CodeType) -> Iterator[tuple[int | None, dis.Instruction]]:
    """Each with its line."""
    starts, line = dict(dis.findlinestarts(code)), None
    for instruction in dis.get_instructions(code):
        line = starts.get(instruction.offset, line)
        yield line, instruction


def was_interrupted(frame: FrameType) -> bool:
    """Whether a thread stands where it stops only when it is made to give up the GIL."""
    return frame.f_code.co_code[frame.f_lasti] in _INTERRUPTIONS


def label(value: Any) -> str:
    """A short name for something callable."""
    while isinstance(value, functools.partial):
        value = value.func
    name = getattr(value, "__qualname__", None) if hasattr(type(value), "__get__") else None
    name = name or getattr(value, "__name__", None)
    return name.rpartition("<locals>.")[2] if isinstance(name, str) else type(value).__name__


def first_argument(frame: FrameType) -> Any:
    code = frame.f_code
    return variables(frame).get(code.co_varnames[0]) if code.co_argcount else None


def variables(frame: FrameType) -> Mapping[str, Any]:
    """A frame's locals, also from another thread.

    Before Python 3.13 each reading overwrites a snapshot. If that freed a tensor, the GIL would be
    released halfway, and the frame could end under the reader. So the last values are kept alive,
    in the one slot of a frame that takes any object and goes when the frame does.
    """
    found = frame.f_locals
    is_free = frame.f_trace is None or isinstance(frame.f_trace, _Kept)
    if isinstance(found, dict) and is_free and sys.gettrace() is None:
        frame.f_trace = _Kept(found.values())
    return found


class _Kept(list):  # type: ignore[type-arg]
    def __call__(self, *_: Any) -> None:
        """As a trace function, should a debugger start, it does nothing."""


def note_origin(made: Any) -> None:
    """Remember the user's line that is making an object. It travels with copies and pickles."""
    frame: FrameType | None = sys._getframe(1)
    member = STATE.working()
    while frame is not None and not (member and frame is member.boundary):
        # The line of a subclass's `super().__init__()` is not where the object is made.
        if is_users(frame) and not (
            frame.f_code.co_name == "__init__" and first_argument(frame) is made
        ):
            set_origin(made, where(frame.f_code, frame.f_lineno))
            return
        frame = frame.f_back


def set_origin(made: Any, origin: str | None) -> None:
    vars(made)[_MADE_AT] = origin


def made_at(made: Any) -> str | None:
    origin: str | None = getattr(made, "__dict__", {}).get(_MADE_AT)
    return origin
