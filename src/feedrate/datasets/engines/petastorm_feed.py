"""A dataset through Petastorm's `make_reader` or `make_batch_reader`."""

import atexit
import os
import re
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from decimal import Decimal
from functools import partial
from typing import Any
from urllib.parse import quote, unquote_to_bytes

import numpy as np
import petastorm
from petastorm import codecs, fs_utils
from petastorm.arrow_reader_worker import ArrowReaderWorker
from petastorm.etl import dataset_metadata
from petastorm.py_dict_reader_worker import PyDictReaderWorker
from petastorm.unischema import Unischema, UnischemaField
from petastorm.workers_pool import EmptyResultError

from feedrate.agent.errors import DataError, FeedrateError, StorageError, UsageError
from feedrate.agent.profiler.trace_task import SpanLog
from feedrate.datasets.arrow.table_dataset import partition_values
from feedrate.datasets.format import Dataset, survey
from feedrate.datasets.formats.parquet.petastorm_dataset import PetastormDataset
from feedrate.datasets.formats.parquet.unischema import Declared
from feedrate.datasets.options import ReadOptions, Shuffling

_POOLS = {"none": "dummy", "thread": "thread", "process": "process"}

Items = Generator[Any, None, None]

_TYPES = {"string": np.str_, "bytes": np.bytes_, "decimal": Decimal}


class PetastormFeed:
    """One reader serves every epoch, as in training, so its pool starts only once."""

    def __init__(self, dataset: Dataset, options: ReadOptions, batched: bool) -> None:
        self._dataset, self._options, self._batched = dataset, options, batched
        self._reader: Any = None
        # Petastorm uses interfaces that pyarrow 14 warns of at every row group.
        warnings.filterwarnings("ignore", category=FutureWarning, module="petastorm")

    def epoch(self) -> Iterator[Any]:
        return self.epoch_through(_items)

    def epoch_through(self, consume: Callable[[Any], Items]) -> Iterator[Any]:
        """One epoch of what `consume` makes of the reader."""
        records, finished = 0, False
        try:
            if self._reader is None:
                self._open()
            else:
                self._reader.reset()
            with closing(consume(self._reader)) as items:
                for item in items:
                    records += self.records(item) if self._batched else 1
                    yield item
            finished = True
        except FeedrateError:
            raise
        except Exception as error:
            raise self._explained(error) from None
        finally:
            # A reader cannot be reset in the middle of an epoch.
            if not finished:
                self._close()
        if self._options.shard_count == 1 and records != self._dataset.records:
            raise DataError(
                f"Petastorm read {records} of the {self._dataset.records} records of "
                f"{self._dataset.found.name}. Its list of row groups may be out of date: run "
                "petastorm-generate-metadata.py, or use the engine native."
            )

    def records(self, batch: Any) -> int:
        return len(batch[0])

    def depths(self) -> dict[str, int]:
        """In row groups."""
        if self._reader is None or self._options.pool == "none":
            return {}
        if self._options.pool == "process":
            return {"in_process": self._reader.diagnostics["items_inprocess"]}
        # The thread pool's own `diagnostics` reads an attribute that is never set.
        return {"results": sum(q.qsize() for q in self._reader._workers_pool._results_queues)}

    def _open(self) -> None:
        dataset, options = self._dataset, self._options
        names = [field.name for field in dataset.fields if options.selects(field.name)]
        is_sharded = options.shard_count > 1
        make = petastorm.make_batch_reader if self._batched else petastorm.make_reader
        with _inert_schema(dataset), _unquoting(), warnings.catch_warnings():
            # It advises on the choice of reader, and of columns that it omits. Both are checked.
            warnings.simplefilter("ignore")
            self._reader = make(
                _urls(dataset),
                schema_fields=list(map(re.escape, names)),
                reader_pool_type=_POOLS[options.pool],
                workers_count=options.workers,
                shuffle_row_groups=options.shuffle_files,
                seed=options.seed,
                cur_shard=options.shard_index if is_sharded else None,
                shard_count=options.shard_count if is_sharded else None,
            )
        atexit.register(self._close)
        _confirm_ends(self._reader._workers_pool)
        if omitted := [name for name in names if name not in self._reader.schema.fields]:
            raise UsageError(
                f"Petastorm cannot read the column {omitted[0]!r}. Leave it out with --fields."
            )
        theirs = {os.path.realpath(piece.path) for piece in self._reader.dataset.pieces}
        if theirs != {os.path.realpath(file.path) for file in dataset.files}:
            raise UsageError(
                f"Petastorm reads a partitioned dataset only as a whole folder, which has other "
                f"files than {dataset.found.name}. Name {dataset.found.root} instead."
            )

    def _close(self) -> None:
        reader, self._reader = self._reader, None
        if reader is not None:
            atexit.unregister(self._close)
            reader.stop()
            reader.join()

    def _explained(self, error: Exception) -> Exception:
        """Petastorm names neither the file nor the record. The native reader raises what does."""
        survey(self._dataset, verify=True)
        if isinstance(error, OSError) and error.errno:
            return StorageError.reading(self._dataset.found.name, error.strerror)
        detail = " ".join(str(getattr(error, "message", error)).split())[:300]
        return UsageError(
            f"Petastorm cannot read {self._dataset.found.name}, though it is not damaged "
            f"({type(error).__name__}: {detail}). Select other --fields, or use another engine."
        )


class TensorFeed:
    """The rows through Petastorm's `tf_tensors`, one session call an item."""

    def __init__(self, feed: PetastormFeed, shuffling: Shuffling | None) -> None:
        self._feed = feed
        self._sizes = (shuffling.capacity, shuffling.min_after_dequeue) if shuffling else (0, 0)
        self._reader: Any = None
        self._graph: Any = None

    def epoch(self) -> Iterator[Any]:
        return self._feed.epoch_through(self._fetched)

    def records(self, batch: Any) -> int:
        return self._feed.records(batch)

    def depths(self) -> dict[str, int]:
        return {**self._feed.depths(), **(self._graph.depths() if self._graph else {})}

    def _fetched(self, reader: Any) -> Items:
        # Imported here, so that reading from Python needs no TensorFlow.
        from petastorm.tf_utils import tf_tensors

        from feedrate.datasets.engines.tensorflow.queue_feed import QueueGraph

        if self._graph is None or reader is not self._reader:
            self._reader = reader
            self._graph = QueueGraph(lambda: tf_tensors(reader, *self._sizes))
        items: Items = self._graph.epoch()
        return items


def trace_workers(log: SpanLog) -> None:
    # Not their `process`, which also waits for room in the results queue.
    for worker in (PyDictReaderWorker, ArrowReaderWorker):
        log.patch(worker, "_load_rows", partial(log.timed, "read and decode a row group"))


def _confirm_ends(pool: Any) -> None:
    """Petastorm's pools can end an epoch early, and so deliver none of it.

    They check that no work is out and then that no more will be handed out, and all of it can be
    handed out in between. Once the second check has held it stays true, so asking again is exact.
    """
    get_results = pool.get_results

    def confirmed() -> Any:
        try:
            return get_results()
        except EmptyResultError:
            return get_results()

    pool.get_results = confirmed


def _items(reader: Any) -> Items:
    yield from reader


def _urls(dataset: Dataset) -> str | list[str]:
    """A list keeps Petastorm from the side files, but it finds partitions only below a folder."""
    if any(map(partition_values, dataset.files)):
        return f"file://{quote(os.fsencode(dataset.found.root))}"
    return [f"file://{quote(os.fsencode(file.path))}" for file in dataset.files]


@contextmanager
def _unquoting() -> Iterator[None]:
    """Petastorm cuts a URL at `#` or `?`, and does not undo the quoting that would prevent it."""
    original = fs_utils.get_dataset_path
    fs_utils.get_dataset_path = lambda url: os.fsdecode(unquote_to_bytes(original(url)))
    try:
        yield
    finally:
        fs_utils.get_dataset_path = original


@contextmanager
def _inert_schema(dataset: Dataset) -> Iterator[None]:
    """A reader opened inside this gets a schema rebuilt from feedrate's, and unpickles nothing.

    Petastorm's own unpickler allows every built-in, `eval` among them. Its workers are sent the
    schema, and never load one. Its one other pickle, the index of row groups, is read only for a
    row group selector, and `np.load` refuses arrays of objects.
    """

    def get_schema(_: Any) -> Any:
        if not isinstance(dataset, PetastormDataset):
            raise dataset_metadata.PetastormMetadataError("The dataset is plain Parquet.")
        return Unischema("schema", [_field(field) for field in dataset.declared.values()])

    # Every load of a schema goes through this one function.
    original = dataset_metadata.get_schema
    dataset_metadata.get_schema = get_schema
    try:
        yield
    finally:
        dataset_metadata.get_schema = original


def _field(declared: Declared) -> Any:
    dtype = _TYPES.get(declared.type) or np.dtype(declared.type).type
    if declared.codec == "scalar":
        # The Spark type matters only for writing.
        codec = codecs.ScalarCodec(None)
    elif declared.codec == "npy":
        codec = codecs.NdarrayCodec()
    elif declared.codec == "npz":
        codec = codecs.CompressedNdarrayCodec()
    elif declared.codec == "image":
        codec = codecs.CompressedImageCodec(declared.image_kind)
    else:
        # An unknown codec is someone's code, so its cells stay as stored.
        return UnischemaField(declared.name, bytes, (), None, declared.nullable)
    return UnischemaField(declared.name, dtype, declared.shape, codec, declared.nullable)
