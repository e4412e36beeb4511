"""Tell the user's code from libraries' and feedrate's, and name places in it."""

from __future__ import annotations

import dis
import functools
import os
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from itertools import islice
from types import CodeType, FrameType
from typing import Any

from .profiler.state import STATE

# These are libraries wherever they lie, as in a checkout that is installed in place.
FRAMEWORK_PACKAGES = ("tensorflow", "keras", "torch", "jax", "grain", "numpy")

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_AGENT = os.path.dirname(os.path.abspath(__file__)) + os.sep
_FEEDRATE = os.path.dirname(os.path.dirname(_AGENT)) + os.sep
_INSTALLED = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")
_TYPED_IN = ("<stdin", "<ipython", "<python-input", "<console", "<cell")
_REWRITTEN = "__autograph_generated"
_ORIGIN = "_feedrate_origin_lines"
_INTERRUPTIONS = {code for name, code in dis.opmap.items() if "JUMP" in name or name == "RESUME"}


def is_users(frame: FrameType) -> bool:
    code = frame.f_code
    if code.co_filename == "<string>":
        # Generated code, such as a dataclass's, has no line to show; `python -c` does.
        in_main = frame.f_globals.get("__name__") in ("__main__", "__mp_main__")
        return in_main and code.co_name not in ("__init__", "__eq__")
    return is_users_file(code.co_filename) and package_of(frame) not in FRAMEWORK_PACKAGES


def is_users_file(path: str) -> bool:
    if path.startswith(STATE.own) or path.startswith(_TYPED_IN):
        return True
    # Cython gives its frames the relative paths of sources that are not there.
    if path.endswith((".pyx", ".pxi")) or path.startswith(("<", _STANDARD_LIBRARY, _FEEDRATE)):
        return False
    return not is_installed(path)


def is_overhead(frame: FrameType) -> bool:
    """Whether this code only observes a loader, so that its time is none of the loader's.

    That is all of the agent, but for the modules that set `DOES_LOADERS_WORK`.
    """
    in_agent = frame.f_code.co_filename.startswith(_AGENT)
    return in_agent and not frame.f_globals.get("DOES_LOADERS_WORK")


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def is_installed(path: str) -> bool:
    return any(part in path for part in _INSTALLED)


def frames() -> Iterator[FrameType]:
    """The calling thread's, from the innermost outwards, without feedrate's own."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        path = frame.f_code.co_filename
        if not path.startswith(_FEEDRATE) or path.startswith(STATE.own):
            yield frame
        frame = frame.f_back


def users_lines() -> tuple[str, ...]:
    """The `path:line` of each call in the user's own code, innermost first."""
    return tuple(map(line_of, users_among(list(frames()))))


def users_call() -> tuple[str, str | None]:
    """The library function that the user's innermost line has called, and that line."""
    stack = list(frames())
    for frame in users_among(stack)[:1]:
        return stack[max(stack.index(frame) - 1, 0)].f_code.co_name, line_of(frame)
    return stack[0].f_code.co_name, None


def note_origin(made: Any, *_: Any) -> None:
    """Remember the lines that are making an object. They travel with its copies and pickles."""
    if _ORIGIN in vars(made):
        return
    # The lines that merely asked a loader for an item have not made the loader's parts.
    outside = set()
    frame = member.boundary if (member := STATE.working()) else None
    while frame is not None:
        outside.add(frame)
        frame = frame.f_back
    # Nor is the line of a subclass's `super().__init__()` where the object is made.
    makers = users_among(
        [
            frame
            for frame in frames()
            if frame not in outside
            and not (frame.f_code.co_name == "__init__" and first_argument(frame) is made)
        ]
    )
    vars(made)[_ORIGIN] = tuple(map(line_of, makers)), any(map(is_users, makers))


def pass_origin_on(made: Any, to: Any) -> None:
    vars(to)[_ORIGIN] = _origin(made)


def origin_lines(made: Any) -> tuple[str, ...]:
    """As `users_lines` was when the object was made. Empty if that was not noted."""
    return _origin(made)[0]


def made_at(made: Any) -> str | None:
    """The innermost of those, unless it lies in an installed package, where no one would edit."""
    lines, are_users = _origin(made)
    return lines[0] if are_users else None


def _origin(made: Any) -> tuple[tuple[str, ...], bool]:
    origin: tuple[tuple[str, ...], bool] = getattr(made, "__dict__", {}).get(_ORIGIN, ((), False))
    return origin


def users_among(stack: list[FrameType]) -> list[FrameType]:
    """For a script that is itself installed, they are those outside Python and the frameworks."""
    written = [frame for frame in stack if not _is_generated(frame)]
    return list(filter(is_users, written)) or [
        frame
        for frame in written
        if is_installed(frame.f_code.co_filename) and package_of(frame) not in FRAMEWORK_PACKAGES
    ]


def _is_generated(frame: FrameType) -> bool:
    """By AutoGraph, or by pip: the outermost frame of a console script is its launcher."""
    path = frame.f_code.co_filename
    return _REWRITTEN in path or (frame.f_back is None and os.path.dirname(path) == _scripts())


@functools.cache
def _scripts() -> str:
    return sysconfig.get_path("scripts")


def line_of(frame: FrameType) -> str:
    return where(frame.f_code, frame.f_lineno)


def end_of_call(frame: FrameType) -> tuple[int, ...]:
    """The line and the column at which the frame's present call ends, if Python knows them."""
    if not hasattr(frame.f_code, "co_positions"):
        return ()
    # There is one for each two bytes of code.
    _, line, _, column = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    return () if line is None or column is None else (line, column)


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
