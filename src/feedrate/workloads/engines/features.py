"""TensorFlow must be told a TFRecord's features before it parses one. Infer them."""

import functools
import re
from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from feedrate.datasets.base import Chunk, Dataset
from feedrate.datasets.options import ReadOptions
from feedrate.datasets.ragged import Ragged
from feedrate.datasets.tfrecord.dataset import TFRecordDataset
from feedrate.datasets.tfrecord.features import MIXED
from feedrate.errors import UsageError
from feedrate.frameworks.tensorflow.features import Features
from feedrate.model.dataset import Field

# How far the controller looks for records unlike the first: some 64 MB, or about a second.
_CHUNKS_SEARCHED = 128


def infer(dataset: Dataset, options: ReadOptions, records: int | None) -> Features | None:
    """From the chunks that hold this many records. None if the records are not to be parsed."""
    assert isinstance(dataset, TFRecordDataset)
    if not (dataset.parsed and options.decode):
        return None
    fields = [f for f in dataset.scan(_chunks(dataset, records)).fields if options.selects(f.name)]
    if mixed := [field.name for field in fields if field.type == MIXED]:
        raise UsageError(
            f"The feature {mixed[0]!r} changes its kind between records, which TensorFlow cannot "
            "parse. Leave it out with --fields, or use the engine native."
        )
    sequences = dataset.sequences | _late_sequences(dataset, fields, records)
    return Features(
        context=tuple(_form(field) for field in fields if field.name not in sequences),
        sequences=tuple(_form(field) for field in fields if field.name in sequences),
    )


def records_to_infer_from(dataset: Dataset, options: ReadOptions) -> int:
    """Few if the first records are like the later ones, since every trial reads them again."""
    return _enough_records(dataset, ReadOptions(fields=options.fields, decode=options.decode))


@functools.lru_cache(maxsize=1)
def _enough_records(dataset: Dataset, options: ReadOptions) -> int:
    counts = [len(chunk) for chunk in islice(dataset.all_chunks(options), _CHUNKS_SEARCHED)]
    alike = infer(dataset, options, counts[0]) == infer(dataset, options, sum(counts))
    return counts[0] if alike else sum(counts)


def _chunks(dataset: Dataset, records: int | None) -> Iterator[Chunk]:
    seen = 0
    for chunk in dataset.all_chunks(ReadOptions()):
        yield chunk
        seen += len(chunk)
        if seen >= (records or 1):
            return


def _form(field: Field) -> Field:
    """A shape only if every record has a value of that shape."""
    is_dense = field.shape is not None and None not in field.shape and not field.optional
    return replace(field, shape=field.shape if is_dense else None, optional=None, share=None)


def _late_sequences(dataset: Dataset, fields: list[Field], records: int | None) -> set[str]:
    late = {field.name for field in fields} - {field.name for field in dataset.fields}
    if not late:
        return set()
    options = ReadOptions(fields=tuple(map(re.escape, late)))
    return {
        name
        for chunk in _chunks(dataset, records)
        for name, column in dataset.decode(chunk, options).columns.items()
        if isinstance(column, Ragged) and isinstance(column.values, Ragged)
    }
