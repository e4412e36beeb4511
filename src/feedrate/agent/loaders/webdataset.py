"""WebDataset's `WebLoader` with the stages after it, and the stages of its datasets."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator
from typing import Any

from torch.utils.data import DataLoader
from webdataset import filters, shardlists
from webdataset.pipeline import DataPipeline

from ..items.counts import Batching
from ..patches import Patches
from ..profiler.stage import COLLATING, FETCHING, READING, LibraryStages, Stage, always
from ..record_check.digest import ResampledError
from .in_job import InJob
from .kept_iterators import shallow_copy
from .loader import Layout, Wrapper
from .torch.pinned_copy import seed_from

_READ = always(Stage("read shards", "read", READING + 1, FETCHING))
_DECODE = always(Stage("decode", "transform", READING + 2, FETCHING))
_BATCH = always(Stage("batch", "batch", COLLATING))
_STAGES = LibraryStages(
    rules={
        "/webdataset/tariterators.py": {"tar_file_expander": _READ},
        "/webdataset/autodecode.py": {"decode": _DECODE},
        "/webdataset/filters.py": {"default_collation_fn": _BATCH},
    },
    maps_in=("/webdataset/",),
)
# The stages' functions, by the names that they have had since 0.2.
_BATCHES, _UNBATCHES, _SHUFFLES = "_batched", ("_unbatched", "_unlisted"), "_shuffle"


class WebLoader(Wrapper):
    """The usual recipe batches in the workers, and after them unbatches, shuffles and batches."""

    kind = "WebLoader"
    classes = (DataPipeline,)
    stages = _STAGES

    def owns(self, pipeline: Any) -> bool:
        """A dataset with no DataLoader at its start is a plain iterable."""
        stages = vars(pipeline).get("pipeline", ()) if super().owns(pipeline) else ()
        return any(isinstance(first, DataLoader) for first in stages[:1])

    def inner(self, pipeline: Any) -> Any:
        return pipeline.pipeline[0]

    def around(self, pipeline: Any, inner: Any) -> Any:
        return _with_stages(pipeline, [inner, *pipeline.pipeline[1:]])

    def batching(self, pipeline: Any) -> Batching | None:
        for stage in pipeline.pipeline[:0:-1]:
            if _name(stage) == _BATCHES:
                return Batching((_arguments(stage)["batchsize"],), is_wrapped=True)
            if _name(stage) in _UNBATCHES:
                return Batching(())
        return super().batching(pipeline)

    def layout(self, pipeline: Any) -> Layout:
        repeats = pipeline.repetitions != 1
        return Layout(epoch_items=pipeline.nsamples if repeats and pipeline.nsamples > 0 else None)

    def note_origins(self, patches: Patches) -> None:
        """Its DataLoader has them."""

    def unshuffled(self, pipeline: Any) -> Any:
        """A shuffle before the workers take their shards stays, as it decides which those are."""
        if not isinstance(pipeline, DataPipeline):
            return pipeline
        stages, has_loader = pipeline.pipeline, self.owns(pipeline)
        if isinstance(stages[0], shardlists.ResampledShards):
            raise ResampledError
        split = [n for n, each in enumerate(stages) if each is shardlists.split_by_worker]
        if not (split or has_loader):
            return pipeline
        kept = 1 + max(split, default=0)
        rest = [_whole(each) for each in stages[kept:] if not _is_shuffle(each)]
        if not has_loader:
            rest = [stage for each in rest for stage in (_seeded, each)]
        changed = _with_stages(pipeline, [*stages[:kept], *rest])
        if has_loader:
            loader, inner = self._opened(pipeline)
            changed.pipeline[0] = loader.unshuffled(inner)
        return pipeline if changed.pipeline == stages else changed

    def shards(self, dataset: Any) -> int | None:
        stages: list[Any] = dataset.pipeline if isinstance(dataset, DataPipeline) else [None]
        is_split = any(each is shardlists.split_by_worker for each in stages)
        is_listed = isinstance(stages[0], shardlists.SimpleShardList)
        if not (is_split and is_listed):
            return None
        # Each worker would give that many, so a second would make the epoch twice as long.
        is_cut = dataset.nsamples > 0 or any(_name(each) == "islice" for each in stages)
        return 1 if is_cut else len(stages[0].urls)

    def in_job(self, pipeline: Any) -> InJob:
        job = super().in_job(pipeline)
        last = pipeline.pipeline[-1]
        job.gives_fresh_items = (
            _name(last) == _BATCHES
            and _arguments(last)["collation_fn"] is filters.default_collation_fn
        )
        return job


LOADER = WebLoader()


def _with_stages(pipeline: Any, stages: list[Any]) -> Any:
    copied = shallow_copy(pipeline)
    copied.pipeline = stages
    return copied


def _name(stage: Any) -> str | None:
    return stage.f.__name__ if isinstance(stage, filters.FilterFunction) else None


def _arguments(stage: Any) -> dict[str, Any]:
    bound = inspect.signature(stage.f).bind(None, *stage.args, **stage.kw)
    bound.apply_defaults()
    return dict(list(bound.arguments.items())[1:])


def _is_shuffle(stage: Any) -> bool:
    return _name(stage) == _SHUFFLES or isinstance(stage, filters.detshuffle)


def _seeded(samples: Iterable[Any]) -> Iterator[Any]:
    """A record then gets the same augmentation in any worker, and can be known again by it."""
    for sample in samples:
        if isinstance(sample, dict) and "__key__" in sample:
            seed_from(sample["__key__"])
        yield sample


def _whole(stage: Any) -> Any:
    """A stage that keeps the last, short batch of each worker."""
    if _name(stage) != _BATCHES or _arguments(stage)["partial"]:
        return stage
    return filters.FilterFunction(stage.f, **_arguments(stage) | {"partial": True})
