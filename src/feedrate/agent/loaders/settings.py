"""The settings of any pipeline: its framework's, and those that need no framework."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..errors import UsageError
from ..profile import Tunable
from ..settings import Settings, true_or_false, whole_number
from . import thread_pools, trainers
from .buffers import Cached, prefetched
from .table import adapter_for_pipeline

_PLAIN_TUNABLES = (
    Tunable(
        kind="prefetch",
        setting="prefetch",
        now=0,
        code="loader = feedrate.configure(loader, dict(prefetch={}))",
    ),
    Tunable(kind="cache", setting="cache", now=False, to=True, code="loader = list(loader)"),
)


def is_iterable(value: Any) -> bool:
    return isinstance(value, Iterable) or hasattr(type(value), "__getitem__")


def tunables(pipeline: Any) -> list[Tunable]:
    adapter = adapter_for_pipeline(pipeline)
    if adapter:
        found = adapter.tunables(pipeline)
    else:
        found = [] if trainers.why_not_buffered(pipeline) else list(_PLAIN_TUNABLES)
    if not thread_pools.can_cap():
        return found
    code = thread_pools.code(1)
    if any(tunable.kind == "processes" and tunable.now for tunable in found):
        code += "  # as each worker starts"
    cap = Tunable(kind="library-threads", setting=thread_pools.SETTING, now=None, to=1, code=code)
    return [*found, cap]


def configured(pipeline: Any, settings: Settings, name: str, others: Iterable[str] = ()) -> Any:
    """A copy with the settings applied. `others` are further names for an error to offer."""
    if not settings:
        return pipeline
    adapter = adapter_for_pipeline(pipeline)
    own = (
        list(adapter.settings(pipeline)) if adapter else [each.setting for each in _PLAIN_TUNABLES]
    )
    known = dict.fromkeys([*others, *own, thread_pools.SETTING])
    for key in settings:
        if key not in known:
            raise UsageError(f"{name} has no setting {key!r}. It has: {', '.join(known)}.")
    if thread_pools.SETTING in settings:
        threads = whole_number(thread_pools.SETTING, settings[thread_pools.SETTING], 1)
        thread_pools.require_cap()
        thread_pools.cap_thread_pools(threads)
    settings = {key: value for key, value in settings.items() if key in own}
    if adapter:
        return adapter.configure(pipeline, settings) if settings else pipeline
    items = whole_number("prefetch", settings.get("prefetch", 0), 0)
    caches = true_or_false("cache", settings.get("cache", False))
    if (items or caches) and (reason := trainers.why_not_buffered(pipeline)):
        raise UsageError(f"{name} cannot have a {'prefetch' if items else 'cache'}: {reason}.")
    pipeline = prefetched(pipeline, items) if items else pipeline
    return Cached(pipeline) if caches else pipeline
