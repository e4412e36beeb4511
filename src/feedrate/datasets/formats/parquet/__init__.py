"""Parquet files, and the Petastorm datasets made of them. pyarrow is imported once one is met."""

from feedrate.datasets.format import Dataset, Format, Found
from feedrate.datasets.synthetic import PICTURE_OPTIONS, Sample


def _open(found: Found) -> Dataset:
    from feedrate.datasets.formats.parquet.parquet_dataset import ParquetDataset
    from feedrate.datasets.formats.parquet.petastorm_dataset import as_petastorm

    return as_petastorm(found) or ParquetDataset(found)


def _samples() -> dict[str, Sample]:
    from feedrate.datasets.formats.parquet.samples import write_images, write_petastorm, write_table

    return {
        "images-parquet": Sample(write_images, 400, ("files", *PICTURE_OPTIONS)),
        "table-parquet": Sample(write_table, 400_000, ("files",)),
        "petastorm": Sample(write_petastorm, 400, ("files", "rows", *PICTURE_OPTIONS)),
    }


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
    samples=_samples,
)
