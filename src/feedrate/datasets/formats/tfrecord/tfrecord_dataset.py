"""A dataset of TFRecord files, whose fields are inferred from the records, and a sample of one."""

import zlib
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import google_crc32c
import numpy as np

from feedrate.agent.errors import UsageError
from feedrate.datasets.columns import Block, objects
from feedrate.datasets.format import CHUNK_BYTES, Chunk, Dataset, Found, Tally
from feedrate.datasets.formats.tfrecord import examples, framing
from feedrate.datasets.formats.tfrecord.examples import (
    UNSET,
    Feature,
    SequenceExample,
    absent_feature,
)
from feedrate.datasets.formats.tfrecord.framing import framed
from feedrate.datasets.options import ReadOptions
from feedrate.datasets.storage import DataFile
from feedrate.datasets.synthetic import Plan, groups
from feedrate.model.dataset import DatasetInfo, Field

RAW_FIELD = "record"
"""The one field of a record that is not parsed."""
# Measured: below this count numpy's cost per call outweighs protobuf's cost per record.
_FAST_RECORDS = 48
# Enough records that another message will not pass for an Example by chance.
_RECORDS_JUDGED = 16
_SLOW_CHECKSUMS = (
    "google-crc32c lacks its C extension here, so checksums slow feedrate's own reader many times "
    "over. Install a wheel of it: pip install --upgrade --only-binary :all: google-crc32c"
)

# The size of a typical hashed feature space.
_VOCABULARY = 1_000_000
_VALUES_AT_ONCE = 200_000


class TFRecordDataset(Dataset):
    format = "tfrecord"

    def __init__(self, found: Found) -> None:
        super().__init__(found)
        first = self.first_chunk()
        sample = first.cut(slice(bisect_left(first.offsets, CHUNK_BYTES)))
        judged = [examples.is_example(record) for record in islice(sample.items, _RECORDS_JUDGED)]
        # One bad record among Examples is damage to report, not another kind of message.
        self.parsed = 2 * sum(judged) > len(judged)
        self.sequences: set[str] = set()
        """The fields that are feature lists."""
        features = _parse(sample, lambda name: True) if self.parsed else {}
        self.parsed = bool(features)
        self.sequences = {name for name, feature in features.items() if feature.is_sequence}
        tally = Tally()
        _count(tally, sample, features if self.parsed else None)
        self.fields = tally.fields(complete=False)

    def info(self) -> DatasetInfo:
        info = replace(super().info(), message=self._message(bool(self.sequences)))
        is_slow = google_crc32c.implementation != "c"
        return replace(info, warnings=[*info.warnings, _SLOW_CHECKSUMS]) if is_slow else info

    @property
    def decoding(self) -> str | None:
        return "parse" if self.parsed else None

    def check_options(self, options: ReadOptions) -> None:
        if not options.decode and not options.selects(RAW_FIELD):
            raise UsageError(
                "Fields of a TFRecord cannot be selected without decoding it. Leave one out."
            )

    def parts(self) -> list[DataFile]:
        """An empty file must not be all that a shard is given."""
        return [file for file in self.files if file.size_bytes]

    def chunks(self, part: DataFile, options: ReadOptions) -> Iterator[Chunk]:
        return framing.chunks(part, options.requests)

    def decode(self, chunk: Chunk, options: ReadOptions) -> Block:
        if not (self.parsed and options.decode):
            return Block(len(chunk), {RAW_FIELD: objects(list(chunk.items))})
        features = _parse(chunk, options.selects)
        columns = {}
        for field in self.fields:
            if options.selects(field.name):
                feature = features.pop(field.name, None)
                if feature is None or (feature.type == UNSET and not feature.is_sequence):
                    feature = absent_feature(field, len(chunk), field.name in self.sequences)
                columns[field.name] = feature.column(field)
        for name in sorted(features):
            columns[name] = features[name].column(None)
        return Block(len(chunk), columns)

    def scan(self, chunks: Iterable[Chunk]) -> DatasetInfo:
        tally, sequences = Tally(), False
        for chunk in chunks:
            features = _parse(chunk, lambda name: True) if self.parsed else None
            sequences = sequences or any(f.is_sequence for f in (features or {}).values())
            _count(tally, chunk, features)
        return replace(self.info(), fields=tally.fields(), message=self._message(sequences))

    def _message(self, has_sequences: bool) -> str:
        if not self.parsed:
            return "other"
        return "SequenceExample" if has_sequences else "Example"


def _parse(chunk: Chunk, wanted: Callable[[str], bool]) -> dict[str, Feature]:
    features = None
    if len(chunk) >= _FAST_RECORDS:
        # It imports pyarrow, which files of large records can do without.
        from feedrate.datasets.formats.tfrecord import fast_parser

        features = fast_parser.parse(chunk.items, wanted)
    try:
        return examples.parse(list(chunk.items), wanted) if features is None else features
    except examples.BadRecord as error:
        raise chunk.error(error.index, error.fault) from None


def _count(tally: Tally, chunk: Chunk, features: dict[str, Feature] | None) -> None:
    if features is None:
        raw = Field(name=RAW_FIELD, type="bytes", shape=())
        tally.add(raw, len(chunk), int((chunk.items.ends - chunk.items.starts).sum()))
    for name, feature in (features or {}).items():
        missing = 0 if feature.lists.missing is None else int(feature.lists.missing.sum())
        field = Field(name=name, type=feature.type, shape=feature.shape())
        tally.add(field, len(chunk) - missing, feature.stored_bytes)
    tally.close_chunk(chunk)


def write_sparse(folder: Path, plan: Plan) -> None:
    """Sparse examples, as a click or ranking model reads them."""
    mean = plan.ids_per_record
    for name, numbers, random in plan.shards():
        # The fastest level: random values leave the slower ones little to gain.
        deflater = zlib.compressobj(1)
        with open(folder / f"sparse-{name}.tfrecord.zlib", "wb") as output:
            for group in groups(numbers, max(1, _VALUES_AT_ONCE // mean)):
                lengths = random.integers(mean - mean // 2, mean + mean // 2 + 1, len(group))
                ends = np.cumsum(lengths).tolist()
                ids = random.integers(0, _VOCABULARY, ends[-1]).tolist()
                values = random.random(ends[-1], np.float32).tolist()
                labels = random.integers(0, 2, len(group)).tolist()
                records = [
                    framed(_example(label, ids[start:end], values[start:end]))
                    for label, start, end in zip(labels, [0, *ends], ends, strict=False)
                ]
                output.write(deflater.compress(b"".join(records)))
            output.write(deflater.flush())


def _example(label: float, ids: list[int], values: list[float]) -> bytes:
    example = SequenceExample()
    add = example.context.feature.add
    add(key="ids").value.int64_list.value.extend(ids)
    add(key="label").value.float_list.value.append(label)
    add(key="values").value.float_list.value.extend(values)
    return bytes(example.SerializeToString())
