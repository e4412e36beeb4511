"""Watch Grain's datasets and its DataLoader."""

from __future__ import annotations

from itertools import dropwhile
from typing import Any

from ... import surroundings
from ...hook.session import session
from ...hook.watched import Subject, Watched
from ...hook.windows import ProbedStages
from ...hook.wrappers import fetching, followed_by, note_origin, opening, replace, under_watch
from .stages import batch_sizes

_KIND = "Grain"
_STARTERS = ("threading", "concurrent", "multiprocessing")


def patch_datasets(module: Any) -> None:
    session()  # which installs the probe first
    for base in (module.MapDataset, module.IterDataset):
        replace(base, "__init__", followed_by(_made))


def patch_loader(module: Any) -> None:
    replace(module.DataLoader, "__init__", followed_by(_made))


def _made(pipeline: Any, *_: Any) -> None:
    """Each class has an `__iter__` of its own, which is wrapped when the first of them is made."""
    note_origin(pipeline)
    for kind in _grains_own(type(pipeline), "__iter__"):
        replace(kind, "__iter__", opening(_recognise, _adopt))


def _grains_own(kind: type, method: str) -> list[type]:
    """The user's classes are left alone, since Grain pickles them whole for its workers."""
    definer = next((base for base in kind.__mro__ if method in vars(base)), object)
    return [definer] if definer.__module__.startswith("grain.") else []


def _recognise(pipeline: Any) -> tuple[Watched, Any] | None:
    """Grain iterates each stage for the next, in threads and workers too. Only the last counts."""
    packages = map(surroundings.package_of, surroundings.frames())
    callers = list(dropwhile(lambda package: package == "grain", packages))
    if not callers or callers[0] in _STARTERS or "grain" in callers:
        return None
    if type(pipeline).__name__ == "_OutputIterDataset":  # put behind a class of the user's
        pipeline = pipeline._parent
    return under_watch(pipeline, subject_of(pipeline))


def subject_of(pipeline: Any) -> Subject:
    sizes = batch_sizes(pipeline)
    batched = None if sizes is None else bool(sizes)
    return Subject(_KIND, batched, sizes[0] if sizes else None, stages=ProbedStages)


def _adopt(iterator: Any) -> None:
    kinds = _grains_own(type(iterator), "__next__")
    for kind in kinds:
        replace(kind, "__next__", fetching())
    if not kinds:
        reason = "its last stage is an iterator class of the script's own"
        session().not_observed(_KIND, f"{reason}. Loop over feedrate.watch(dataset)")
