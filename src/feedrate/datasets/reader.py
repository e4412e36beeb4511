"""The native reader: any dataset, as a dict for each record or for each batch."""

import itertools
import os
import warnings
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
import numpy as np

from feedrate.agent.errors import UsageError
from feedrate.datasets.catalog import open_dataset
from feedrate.datasets.columns import Block, batched, shuffled
from feedrate.datasets.format import CHUNKS_SEARCHED, Chunk, Dataset
from feedrate.datasets.options import ReadOptions, checked_options
from feedrate.datasets.pools import BatchEnds, Decoders, Pipeline

_FIELDS_SHOWN = 60


@dataclass(frozen=True)
class _Share:
    """Every `step`th record of a part, from `first`."""

    part: Any
    step: int
    first: int


class Reader:
    """Each `iter()` is one epoch. The pool and the worker count never change the order."""

    def __init__(self, dataset: Dataset, options: ReadOptions, passes: int = 1) -> None:
        """With more `passes`, an epoch goes over the data several times on one pool."""
        self._passes = passes
        self.dataset = dataset
        self.options = checked_options(msgspec.structs.asdict(options))
        self.epoch = 0
        """The number of the next epoch. With the seed, it decides the shuffle."""
        self._pipeline: Pipeline | None = None
        check_fields(dataset, self.options)

    def __iter__(self) -> Generator[dict[str, Any], None, None]:
        self.epoch += 1
        return self._items(self.epoch - 1)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pipeline": None}

    def queue_depths(self) -> dict[str, int]:
        """How many chunks are `read` and wait for a decoder, or `decoded` and wait for you."""
        pipeline = self._pipeline
        return pipeline.depths() if pipeline else {}

    def _items(self, epoch: int) -> Generator[dict[str, Any], None, None]:
        options = self.options
        random = np.random.default_rng([options.seed, epoch, options.shard_index])
        shares = [share for _ in range(self._passes) for share in self._shares(random)]
        with ExitStack() as cleanup:
            blocks = self._blocks(shares, cleanup)
            if options.shuffle_buffer > 1:
                blocks = shuffled(blocks, options.shuffle_buffer, random)
            if options.batch_size is None:
                for block in blocks:
                    yield from block.rows()
            else:
                yield from batched(blocks, options.batch_size)

    def _shares(self, random: np.random.Generator) -> list[_Share]:
        parts = self.dataset.parts()
        index, count = self.options.shard_index, self.options.shard_count
        # With too few parts to go round, the shards that are given the same one take turns in it.
        turn, place = divmod(index, len(parts))
        step = len(range(place, count, len(parts)))
        parts = parts[place::count]
        if self.options.shuffle_files:
            parts = [parts[position] for position in random.permutation(len(parts))]
        return [_Share(part, step, turn) for part in self.dataset.bundle(parts)]

    def _chunks(self, share: _Share) -> Generator[Chunk, None, None]:
        for chunk in self.dataset.chunks(share.part, self.options):
            if kept := chunk if share.step == 1 else chunk.every(share.step, share.first):
                yield kept

    def _blocks(self, shares: list[_Share], cleanup: ExitStack) -> Iterator[Block]:
        decode = partial(self.dataset.decode, options=self.options)
        workers, ends = self.options.workers, self._batch_ends()
        if self.options.pool == "none":
            parts = map(self._chunks, shares)
            cut = map(ends.chunks, parts, itertools.count()) if ends else parts
            return (decode(chunk) for chunks in cut for chunk in chunks)
        if self.options.pool == "thread":
            quick = self.dataset.decodes_quickly(self.options)
            return self._start(
                Pipeline(shares, self._chunks, decode, workers, ends, quick), cleanup
            )
        decoders = Decoders(self.dataset, self.options)
        cleanup.callback(decoders.close)
        pipeline = Pipeline(shares, self._chunks, decoders.decode, workers, ends)
        blocks = self._start(pipeline, cleanup)
        # Runs first, so that no thread is left waiting for an answer.
        cleanup.callback(decoders.kill)
        return blocks

    def _batch_ends(self) -> BatchEnds | None:
        options = self.options
        # Remote files are read ahead further than waiting for their turn would allow.
        if not options.batch_size or options.shuffle_buffer > 1 or self.dataset.files[0].is_remote:
            return None
        return BatchEnds(options.batch_size) if self.dataset.decodes_into_batches(options) else None

    def _start(self, pipeline: Pipeline, cleanup: ExitStack) -> Iterator[Block]:
        self._pipeline = pipeline
        cleanup.callback(self._finish, pipeline)
        return pipeline.blocks()

    def _finish(self, pipeline: Pipeline) -> None:
        if self._pipeline is pipeline:
            self._pipeline = None
        pipeline.close()


def check_fields(dataset: Dataset, options: ReadOptions) -> None:
    """Refuse a pattern that matches no field: reading nothing would look very fast."""
    dataset.check_options(options)
    names = [*(field.name for field in dataset.fields), *dataset.fields_on_request]
    if options.unmatched(names) and not dataset.declares_fields:
        further = dataset.scan(itertools.islice(dataset.all_chunks(ReadOptions()), CHUNKS_SEARCHED))
        names = [*(field.name for field in further.fields), *dataset.fields_on_request]
    if unmatched := options.unmatched(names):
        more = f" and {len(names) - _FIELDS_SHOWN} more" if len(names) > _FIELDS_SHOWN else ""
        raise UsageError(
            f"No field's whole name matches {unmatched[0]!r}. "
            f"The fields are: {', '.join(names[:_FIELDS_SHOWN])}{more}."
        )


def read(
    path: str | os.PathLike[str],
    *,
    fields: str | Iterable[str] | None = None,
    batch_size: int | None = None,
    **options: Any,
) -> Reader:
    """Iterate over a dataset: a dict for each record, or a dict of arrays for each batch.

    `path` is a file, a folder, a glob, a shard spec or a URL. `fields` are regexes, matched against
    whole names. The other options are `pool` ("none", "thread" or "process"), `workers`,
    `shuffle_buffer`, `shuffle_files`, `seed`, `decode`, `shard_index` and `shard_count`.
    Each loop over the result is one epoch.
    """
    patterns = (fields,) if isinstance(fields, str) else tuple(fields or ())
    checked = checked_options({"fields": patterns, "batch_size": batch_size, **options})
    dataset = open_dataset(path)
    for warning in dataset.info().warnings:
        warnings.warn(warning, stacklevel=2)
    return Reader(dataset, checked)
