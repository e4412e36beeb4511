"""CSV and TSV, known by their names. pyarrow is imported once such a file is opened."""

from feedrate.datasets.format import Dataset, Format, Found
from feedrate.datasets.signatures import is_text, plain_suffix


def _open(found: Found) -> Dataset:
    from feedrate.datasets.formats.csv.csv_dataset import CsvDataset

    return CsvDataset(found)


FORMAT = Format(
    name="csv",
    title="CSV",
    recognises=lambda head, path: plain_suffix(path) in ("csv", "tsv") and is_text(head),
    open=_open,
    may_be_compressed=True,
    may_be_empty=True,
    is_text=True,
)
