"""A dataset through Petastorm's `make_reader` or `make_batch_reader`."""

import atexit
import os
import re
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import quote, unquote_to_bytes

import petastorm
from petastorm import fs_utils
from petastorm.workers_pool import EmptyResultError

from feedrate.agent.errors import DataError, FeedrateError, StorageError, UsageError
from feedrate.datasets.base import Dataset
from feedrate.datasets.engines.petastorm_schema import inert_schema
from feedrate.datasets.options import ReadOptions
from feedrate.datasets.parquet.partitions import partition_values
from feedrate.datasets.survey import survey

_POOLS = {"none": "dummy", "thread": "thread", "process": "process"}

Items = Generator[Any, None, None]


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
        with inert_schema(dataset), _unquoting(), warnings.catch_warnings():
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
