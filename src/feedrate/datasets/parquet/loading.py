"""Open Parquet files."""

from feedrate.datasets.base import Dataset, Found
from feedrate.datasets.parquet.dataset import ParquetDataset


def load(found: Found) -> Dataset:
    return ParquetDataset(found)
