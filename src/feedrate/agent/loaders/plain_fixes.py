"""The fixes for a plain iterable or a function that fetches a batch, as ordinary Python.

Each makes the items in one thread and in their order, as the prefetch that was timed does. An error
reaches the loop in its turn, and the thread ends with the epoch or with the process.
"""

from __future__ import annotations

import inspect
from types import CodeType, GeneratorType
from typing import Any

from ..arguments import Argument
from ..profile import Rewrite, Tunable
from ..user_code import is_users_file, where
from .proxies import original_of

_AROUND_AN_ITERABLE = """\
def prefetched(items, depth={}):
    from concurrent.futures import ThreadPoolExecutor
    items, end = iter(items), object()
    with ThreadPoolExecutor(1) as pool:
        ahead = [pool.submit(next, items, end) for _ in range(depth)]
        while (item := ahead.pop(0).result()) is not end:
            ahead.append(pool.submit(next, items, end))
            yield item"""

# The loader keeps its class, its length and its attributes, and each epoch has its own thread.
_DECORATOR = """\
def prefetched(make_items, depth={}):
    from concurrent.futures import ThreadPoolExecutor
    from functools import wraps
    @wraps(make_items)
    def read_ahead(*args, **kwargs):
        items, end = make_items(*args, **kwargs), object()
        with ThreadPoolExecutor(1) as pool:
            task = next, items, end
            ahead = [pool.submit(*task) for _ in range(depth)]
            while (item := ahead.pop(0).result()) is not end:
                ahead.append(pool.submit(*task))
                yield item
    return read_ahead"""

# A call with other arguments takes its turn in the same thread, as it may share a file or a buffer.
_AROUND_A_FUNCTION = """\
def prefetched(fetch, /, *usual, **named):
    from concurrent.futures import ThreadPoolExecutor
    pool, ahead = ThreadPoolExecutor(1), []
    def read_ahead(*args, **kwargs):
        if (args, kwargs) != (usual, named):
            return pool.submit(fetch, *args, **kwargs).result()
        while len(ahead) <= {}:
            ahead.append(pool.submit(fetch, *args, **kwargs))
        return ahead.pop(0).result()
    return read_ahead"""

_CACHE = Tunable(kind="cache", setting="cache", now=False, to=True, code="loader = list(loader)")


def tunables(pipeline: Any) -> list[Tunable]:
    pipeline = original_of(pipeline)
    if hasattr(type(pipeline), "as_written"):
        return [_for_calls(*pipeline.as_written())]
    if not (code := _maker_of(pipeline)):
        return [_prefetch(_AROUND_AN_ITERABLE, "for batch in prefetched(loader): ..."), _CACHE]
    rewrite = Rewrite("decorator", _definition(code), "@prefetched", _DECORATOR)
    return [_prefetch(_DECORATOR, f"@prefetched  # above def {code.co_name}", rewrite), _CACHE]


def _for_calls(function: Any, arguments: str | None) -> Tunable:
    """A method's object has a position that the loop may read or reset, so it is not patched."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    name = getattr(function, "__qualname__", "")
    if arguments is None or not (code and name == code.co_name and name.isidentifier()):
        call = (
            f"{getattr(function, '__name__', 'fetch')}({'...' if arguments is None else arguments})"
        )
        use = f"batches = prefetched({call} for _ in iter(int, 1))  # then next(batches)"
        return _prefetch(_AROUND_AN_ITERABLE, use)
    use = f"{name} = prefetched({', '.join(filter(None, [name, arguments]))})"
    rewrite = Rewrite("statement", _definition(code), use, _AROUND_A_FUNCTION)
    return _prefetch(_AROUND_A_FUNCTION, f"{use}  # below def {name}", rewrite)


def _prefetch(helper: str, use: str, rewrite: Rewrite | None = None) -> Tunable:
    return Tunable(
        kind="prefetch",
        setting="prefetch",
        now=0,
        code=f"{helper}\n{use}",
        where=rewrite.argument.lines[0] if rewrite else None,
        rewrites=(rewrite,) if rewrite else (),
    )


def _maker_of(pipeline: Any) -> CodeType | None:
    """The user's function whose call begins a pass, where no item is taken in any other way."""
    code: CodeType | None
    if type(pipeline) is GeneratorType:
        code = pipeline.gi_code
    elif hasattr(type(pipeline), "__next__"):
        return None
    else:
        method = getattr(type(pipeline), "__iter__", None)
        code = getattr(method and inspect.unwrap(method), "__code__", None)
    return (
        code if code and code.co_name.isidentifier() and is_users_file(code.co_filename) else None
    )


def _definition(code: CodeType) -> Argument:
    return Argument(code.co_name, "", None, (where(code, None),))
