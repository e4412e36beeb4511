"""TensorFlow must be told a TFRecord's features before it parses one. Infer them, without it."""

import functools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from feedrate.agent.errors import UsageError
from feedrate.datasets.columns import Ragged
from feedrate.datasets.format import CHUNKS_SEARCHED, Chunk, Dataset
from feedrate.datasets.formats.tfrecord.examples import MIXED
from feedrate.datasets.formats.tfrecord.tfrecord_dataset import TFRecordDataset
from feedrate.datasets.options import ReadOptions
from feedrate.model.dataset import Field

# Features come and go with the job that wrote a file, so the start of this many is looked at too.
_FILES_SEARCHED = 32


@dataclass(frozen=True)
class Features:
    """Of a TFRecord dataset. One with a shape is parsed as dense, and any other as sparse."""

    context: tuple[Field, ...]
    sequences: tuple[Field, ...]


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


def settled(dataset: Dataset, options: ReadOptions, records: int | None) -> dict[str, Any]:
    """The settings `infer_records` and `decode`, as the trials will use them."""
    options = ReadOptions(fields=options.fields, decode=options.decode)
    return {
        "infer_records": records or _enough_records(dataset, options),
        "decode": infer(dataset, options, 1) is not None,
    }


@functools.lru_cache(maxsize=1)
def _enough_records(dataset: Dataset, options: ReadOptions) -> int:
    """Few if the first records are like the later ones, since every trial reads them again."""
    counts = [len(chunk) for chunk in islice(dataset.all_chunks(options), CHUNKS_SEARCHED)]
    features = infer(dataset, options, sum(counts))
    if features and len(counts) == CHUNKS_SEARCHED:
        _check_later_files(dataset, options, features)
    return counts[0] if infer(dataset, options, counts[0]) == features else sum(counts)


def _check_later_files(dataset: Dataset, options: ReadOptions, features: Features) -> None:
    """TensorFlow skips a feature that it was not told of, and would be rated on less work."""
    known = {field.name for field in (*features.context, *features.sequences)}
    files = dataset.parts()
    for file in files[:: -math.ceil(len(files) / _FILES_SEARCHED)]:
        names = (
            field.name for field in dataset.scan(islice(dataset.chunks(file, options), 1)).fields
        )
        if late := [name for name in names if name not in known and options.selects(name)]:
            raise UsageError(
                f"{file.name} has the feature {late[0]!r}, which the dataset's first records "
                "lack, so TensorFlow would not parse it. Leave it out with --fields, or look "
                "further with --set infer_records=N."
            )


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
