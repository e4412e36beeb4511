"""The settings of any pipeline: its framework's, and those that need no framework."""

from collections.abc import Iterable
from typing import Any

from feedrate.errors import UsageError
from feedrate.frameworks import thread_pools
from feedrate.frameworks.adapter import true_or_false, whole_number
from feedrate.frameworks.table import adapter_for_pipeline
from feedrate.model.case import Settings
from feedrate.model.profile import Lever
from feedrate.workloads import trainers
from feedrate.workloads.buffers import Cached, prefetched

_PLAIN_LEVERS = (
    Lever(
        kind="prefetch",
        setting="prefetch",
        now=0,
        code="loader = feedrate.configure(loader, dict(prefetch={}))",
    ),
    Lever(kind="cache", setting="cache", now=False, to=True, code="loader = list(loader)"),
)


def is_iterable(value: Any) -> bool:
    return isinstance(value, Iterable) or hasattr(type(value), "__getitem__")


def levers(pipeline: Any) -> list[Lever]:
    adapter = adapter_for_pipeline(pipeline)
    if adapter:
        found = adapter.levers(pipeline)
    else:
        found = [] if trainers.why_not_buffered(pipeline) else list(_PLAIN_LEVERS)
    code = thread_pools.code(1)
    if any(lever.kind == "processes" and lever.now for lever in found):
        code += "  # as each worker starts"
    cap = Lever(kind="library-threads", setting=thread_pools.SETTING, now=None, to=1, code=code)
    return [*found, cap]


def configured(pipeline: Any, settings: Settings, name: str, others: Iterable[str] = ()) -> Any:
    """A copy with the settings applied. `others` are further names for an error to offer."""
    if not settings:
        return pipeline
    adapter = adapter_for_pipeline(pipeline)
    own = list(adapter.settings(pipeline)) if adapter else [each.setting for each in _PLAIN_LEVERS]
    known = dict.fromkeys([*others, *own, thread_pools.SETTING])
    for key in settings:
        if key not in known:
            raise UsageError(f"{name} has no setting {key!r}. It has: {', '.join(known)}.")
    if thread_pools.SETTING in settings:
        threads = whole_number(thread_pools.SETTING, settings[thread_pools.SETTING], 1)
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
