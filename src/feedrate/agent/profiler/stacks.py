"""Read a stack: its stage, its line of the user's, and whether it is waiting for work."""

from __future__ import annotations

import inspect
import os
from types import CodeType, FrameType
from typing import NamedTuple

from ..loaders import hugging_face
from ..loaders.grain import stages
from ..loaders.torch import stages as torch_loader
from ..user_code import (
    PROBE,
    first_argument,
    function_name,
    instructions,
    is_users,
    is_users_file,
    label,
    variables,
    where,
)
from . import chains, long_steps
from .stage import (
    DELIVER,
    FETCHING,
    IGNORED,
    READING,
    SERVER,
    SPLIT,
    TRANSFORMING,
    WRAPPING,
    Rule,
    Stage,
    always,
    hand_over,
)

_MOST_CODES = 50_000
_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_DECODE = Stage("decode image (lazy)", "read", READING + 5, FETCHING)
_POOL = Stage("thread pool", "other", WRAPPING, SPLIT)
_NO_PYTHON = "none of it is the user's Python code"

# A thread that is blocked inside these is waiting for its input, or for room for its output.
_QUEUES = (
    *("/queue.py", "/concurrent/futures/_base.py", "/concurrent/futures/process.py"),
    *("/multiprocessing/queues.py", "/multiprocessing/pool.py", "/multiprocessing/process.py"),
    "/multiprocessing/resource_sharer.py:_serve",
    *("/threading.py:join", "/concurrent/futures/thread.py:shutdown"),
)
# The same where the user's code calls them. In a library they are the wait for a request.
_SIGNALS = ("/threading.py", "/multiprocessing/connection.py", "/multiprocessing/synchronize.py")
# Inside a queue, but the item has arrived.
_UNPACKING = ("/torch/multiprocessing/reductions.py",)


def _pool_task(frame: FrameType, outer: Stage | None) -> Stage:
    held = vars(first_argument(frame))
    function = held.get("fn") or held.get("task", [None])[0]
    inner = getattr(function, "func", function)
    code = getattr(inner, "__code__", None)
    if code and (is_users_file(code.co_filename) or "/grain/" in code.co_filename):
        return _POOL
    return Stage(label(function), "", WRAPPING, SPLIT, None, _NO_PYTHON)


def _lazy_decoding(frame: FrameType, outer: Stage | None) -> Stage | None:
    """Pillow decodes a file when its pixels are first used, which is no fault of that transform."""
    return _DECODE if outer and TRANSFORMING <= outer.rank < TRANSFORMING + 10 else None


_RULES: dict[str, dict[str, Rule]] = {
    **torch_loader.RULES,
    **stages.RULES,
    **hugging_face.RULES,
    "/multiprocessing/queues.py": dict.fromkeys(("get", "put", "_feed"), hand_over),
    "/multiprocessing/pool.py": dict.fromkeys(("_handle_results", "_handle_tasks"), hand_over),
    "/multiprocessing/resource_sharer.py": {"_serve": hand_over},
    "/multiprocessing/process.py": dict.fromkeys(("start", "join"), always(IGNORED)),
    "/concurrent/futures/process.py": {"wait_result_broken_or_wakeup": hand_over},
    "/concurrent/futures/thread.py": {"run": _pool_task},
    "/socketserver.py": dict.fromkeys(("serve_forever", "process_request_thread"), always(SERVER)),
    "/PIL/ImageFile.py": {"load": _lazy_decoding},
}


class Code:
    """What is known about a function before it runs."""

    def __init__(self, frame: FrameType) -> None:
        code = self.code = frame.f_code
        path = code.co_filename.replace(os.sep, "/")
        self.is_users = is_users(frame)
        self.is_probe = code.co_filename.startswith(PROBE)
        self.iterates = bool(code.co_flags & _GENERATOR) or code.co_name == "__next__"
        self.rule: Rule | None = None
        library = not self.is_users and not self.is_probe
        if library and path.endswith(torch_loader.FETCHER_FILE) and code.co_name == "fetch":
            self.rule = torch_loader.fetch_rule(code)
        elif library:
            rules = next((each for end, each in _RULES.items() if path.endswith(end)), {})
            self.rule = rules.get(code.co_name)
        named = f"{path}:{code.co_name}"
        self.queues = library and (path.endswith(_QUEUES) or named.endswith(_QUEUES))
        self.signals = library and path.endswith(_SIGNALS)
        self.unpacks = library and path.endswith(_UNPACKING)
        self.in_torch = library and "/torch/utils/data/" in path
        self.in_datasets = library and hugging_face.PACKAGE in path
        self.may_be_node = code.co_name in stages.METHODS and not self.is_probe
        self.function = Stage(function_name(code), "", WRAPPING, SPLIT, where(code, None))

    def opens(self, frame: FrameType, outer: Stage | None) -> Stage | None:
        if outer is SERVER:
            return None
        if self.rule:
            return self.rule(frame, outer)
        if self.may_be_node and (node := stages.stage_of(frame, outer)):
            return node
        scope = outer.scope if outer else SPLIT
        if scope == FETCHING and (transform := chains.stage_of(frame)):
            return transform
        if not self.is_users or (caller := frame.f_back) is None:
            return None
        if self.code.co_name.startswith("<") and self.code in caller.f_code.co_consts:
            return None  # a comprehension or lambda, run by the function that holds it
        if scope == SPLIT:
            return self.function
        if scope != FETCHING or outer is None or outer.rank >= TRANSFORMING:
            return None
        # A generator is a step of a stream, and `datasets` calls what the user has mapped.
        is_step = self.code.co_flags & _GENERATOR and not code_of(caller).rule
        if is_step or code_of(caller).in_datasets:
            # A generator feeds its caller, and a mapped function comes after its input.
            rank = outer.rank + (-1e-3 if is_step else 1e-3)
            return self.function._replace(rank=rank, scope=FETCHING)
        return None


class Spot(NamedTuple):
    stage: Stage | None
    where: str | None
    function: str | None
    # If it is blocked here, then for another thread's or process's work.
    in_queue: bool


_codes: dict[int, Code] = {}


def code_of(frame: FrameType) -> Code:
    known = _codes.get(id(frame.f_code))
    if known is None:
        if len(_codes) > _MOST_CODES:
            _codes.clear()
        known = _codes[id(frame.f_code)] = Code(frame)
    return known


def forget() -> None:
    _codes.clear()
    chains.forget()
    long_steps.forget()


def locate(innermost: FrameType, boundary: FrameType | None, on_lock: bool) -> Spot:
    frames = []
    each: FrameType | None = innermost
    while each is not None and each is not boundary:
        frames.append(each)
        each = each.f_back
    stage = line = None
    in_queue = after_users = False
    for frame in reversed(frames):
        code = code_of(frame)
        if opened := code.opens(frame, stage):
            # A line that only asks a loader for its next item does not hold that item's cost.
            if opened is DELIVER or (
                code.may_be_node and not code.is_users and opened.scope != FETCHING
            ):
                line = None
            stage, in_queue = opened, False
        if code.is_users:
            line, in_queue = frame, False
        elif code.queues or (code.signals and after_users and not _has_timeout(frame)):
            in_queue = True
        elif code.unpacks:
            in_queue = False
        after_users = code.is_users
    if frames and code_of(innermost).is_probe:
        stage = IGNORED
    if on_lock and line is innermost:
        in_queue = _calls_queue(innermost.f_code, innermost.f_lineno)
    in_queue = in_queue or stage is DELIVER or (stage is not None and stage.role == "buffer")
    if line is None:
        return Spot(stage, None, None, in_queue)
    return Spot(stage, where(line.f_code, line.f_lineno), code_of(line).function.name, in_queue)


def _has_timeout(frame: FrameType) -> bool:
    """`Event().wait(0.01)` is a sleep."""
    return frame.f_code.co_name == "wait" and variables(frame).get("timeout") is not None


def _calls_queue(code: CodeType, line: int | None) -> bool:
    """`queue.SimpleQueue` has no frames, so only the line shows that its lock is a queue's."""
    return "get" in code.co_names and any(
        at == line and each.argval == "get" for at, each in instructions(code)
    )
