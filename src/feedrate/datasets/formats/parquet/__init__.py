"""Parquet files, and the Petastorm datasets made of them. pyarrow is imported once one is met."""

from feedrate.datasets.format import Dataset, Format, Found


def _open(found: Found) -> Dataset:
    from feedrate.datasets.formats.parquet.parquet_dataset import ParquetDataset
    from feedrate.datasets.formats.parquet.petastorm_dataset import as_petastorm

    return as_petastorm(found) or ParquetDataset(found)


FORMAT = Format(
    name="parquet",
    title="Parquet, Petastorm",
    # The second starts an encrypted file, which is refused as that once it is opened.
    recognises=lambda head, _: head.startswith((b"PAR1", b"PARE")),
    open=_open,
    suffixes=("parquet", "pq"),
    trailer=b"PAR1",
    # img2dataset writes a table of captions beside each tar, under the same name.
    side_file_of="webdataset",
)
