"""tf.data: TensorFlow's own reader and parser for TFRecords, and a generator for the rest."""

from typing import ClassVar, Literal

from msgspec.structs import replace

from feedrate.datasets.base import Dataset
from feedrate.datasets.engines import features
from feedrate.datasets.engines.engine import BATCH_SIZE, Engine, Feed, check_local
from feedrate.datasets.engines.native import Native
from feedrate.datasets.options import Natural, Positive, ReadOptions, Workers
from feedrate.datasets.reader import Reader


class TFData(Engine, frozen=True, kw_only=True):
    name: ClassVar[str] = "tf-data"

    batch_size: Positive | None = BATCH_SIZE
    parse: Literal["after", "before"] = "after"
    workers: Workers = 1
    parallel_reads: Workers | Literal["auto"] = 1
    prefetch: Natural | Literal["auto"] = 2
    shuffle_buffer: Natural = 0
    shuffle_files: bool = False
    seed: Natural = 0
    decode: bool = True
    infer_records: Positive | None = None

    @property
    def framework(self) -> str:
        return "tensorflow"

    def completed(self, dataset: Dataset, options: ReadOptions) -> "TFData":
        check_local(self.name, dataset)
        return replace(self, **features.settled(dataset, options, self.infer_records))

    def idle(self) -> set[str]:
        if not self.decode:
            return {"parse", "workers", "infer_records"}
        return set() if self.batch_size else {"parse"}

    def start(self, dataset: Dataset, options: ReadOptions) -> Feed:
        from feedrate.datasets.engines.tensorflow.data_feed import RecordFeed

        return RecordFeed(
            dataset,
            options,
            features.infer(dataset, options, self.infer_records),
            parse_first=self.parse == "before",
            parsers=self.workers,
            parallel_reads=self.parallel_reads,
            prefetch=self.prefetch,
        )


class FedTFData(Native, frozen=True, kw_only=True):
    name: ClassVar[str] = "tf-data"

    prefetch: Natural | Literal["auto"] = 2

    @property
    def framework(self) -> str:
        return "tensorflow"

    def start(self, dataset: Dataset, options: ReadOptions) -> Feed:
        from feedrate.datasets.engines.tensorflow.data_feed import GeneratorFeed

        return GeneratorFeed(Reader(dataset, options), self.prefetch)
