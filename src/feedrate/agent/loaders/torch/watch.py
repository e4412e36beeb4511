"""Watch PyTorch's DataLoader."""

from __future__ import annotations

import sys
from typing import Any

from ...hook.session import session
from ...hook.watched import Subject, Watched
from ...hook.windows import ProbedStages
from ...hook.wrappers import fetching, followed_by, note_origin, opening, replace, under_watch

_SETTINGS = ("batch_size", "num_workers", "prefetch_factor", "persistent_workers", "pin_memory")


def patch(data: Any) -> None:
    session()  # which installs the probe first
    module = data.dataloader
    _patch_loader(module.DataLoader)
    replace(module._BaseDataLoaderIter, "__init__", followed_by(_adopt))
    replace(module._BaseDataLoaderIter, "__next__", fetching())


def patch_stateful(module: Any) -> None:
    """torchdata's subclass calls neither of these methods of its base."""
    _patch_loader(module.StatefulDataLoader)


def _patch_loader(kind: type) -> None:
    replace(kind, "__init__", followed_by(note_origin))
    replace(kind, "__iter__", opening(_recognise))


def subject_of(loader: Any) -> Subject:
    sampler = loader.batch_sampler
    size = getattr(sampler, "batch_size", None)
    settings = {name: getattr(loader, name, None) for name in _SETTINGS}
    return Subject(
        "DataLoader",
        batched=sampler is not None,
        batch_size=size if isinstance(size, int) else None,
        settings={name: value for name, value in settings.items() if isinstance(value, int)},
        trait=(type(loader.dataset), _length(loader.dataset)),
        stages=ProbedStages,
    )


def _recognise(loader: Any) -> tuple[Watched, Any] | None:
    in_worker = sys.modules["torch.utils.data"].get_worker_info() is not None
    return None if in_worker else under_watch(loader, subject_of(loader))


def _adopt(iterator: Any, loader: Any = None, *_: Any) -> None:
    """For an iterator that is made some other way. It is timed, and its workers are not seen."""
    if found := loader is not None and _recognise(loader):
        found[0].opened(found[0].begin(loader))
        session().by_iterator.put(iterator, found[0])


def _length(dataset: Any) -> int | None:
    """A stream is not asked, as it may read itself through to answer."""
    if isinstance(dataset, sys.modules["torch.utils.data"].IterableDataset):
        return None
    try:
        return len(dataset)
    except Exception:
        return None
