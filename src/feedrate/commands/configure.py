"""`feedrate.configure`."""

import warnings
from collections.abc import Mapping
from typing import Any

from feedrate.errors import UsageError
from feedrate.executors import allocators
from feedrate.model.case import ALLOCATORS, SettingValue
from feedrate.trial import facts
from feedrate.workloads import tuning


def configure(pipeline: Any, settings: Mapping[str, SettingValue] | None) -> Any:
    """A copy of a pipeline with a finding's settings applied. The pipeline stays as it was.

    `library_threads` also caps the thread pools of this process. `allocator` cannot be changed in
    a running process, so it gives a warning with the line to start it under.
    """
    if not tuning.is_iterable(pipeline):
        raise UsageError(
            f"configure takes a pipeline, not {type(pipeline).__name__}. "
            "If this function makes one, call it first."
        )
    own = dict(settings or {})
    allocator = own.pop("allocator", None)
    if allocator is not None and allocator not in ALLOCATORS:
        raise UsageError(f"allocator takes {', '.join(ALLOCATORS)}, not {allocator!r}.")
    if allocator is not None and allocator != facts.allocator():
        remedy = allocators.why_absent(allocator) or (
            f"Start it as: {allocators.shell_line(allocator)} python ..."
        )
        warnings.warn(f"A running process cannot change to {allocator}. {remedy}", stacklevel=2)
    return tuning.configured(pipeline, own, "The pipeline")
