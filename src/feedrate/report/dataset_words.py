"""A dataset's layout and fields, in words for any report."""

from feedrate.model import figures
from feedrate.model.dataset import DatasetInfo, Field

VERIFIED = "Every record was read, checked and decoded."


def summary(dataset: DatasetInfo) -> str:
    return f"{figures.line(dataset.path or 'dataset')}: {layout(dataset)}"


def layout(dataset: DatasetInfo) -> str:
    parts = [
        f"{dataset.format} ({dataset.message})" if dataset.message else dataset.format,
        "/".join(dataset.compression) if dataset.compression != ["none"] else "",
        _counted(dataset.records, "record"),
        _counted(dataset.files, "file"),
        _counted(dataset.row_groups, "row group"),
        figures.size(dataset.disk_bytes) if dataset.disk_bytes else "",
        f"{_counted(dataset.files_passed_over, 'other file')} passed over"
        if dataset.files_passed_over
        else "",
    ]
    return figures.line(", ".join(filter(None, parts)))


def cells(field: Field) -> list[str]:
    lengths = ["?" if length is None else str(length) for length in field.shape or ()]
    shape = "-" if field.shape is None else " x ".join(lengths) or "scalar"
    share = "-" if field.share is None else figures.share(field.share)
    notes = filter(None, [field.encoding, "optional" if field.optional else None])
    return [f"  {field.name}", field.type, shape, share, ", ".join(notes)]


def _counted(number: int | None, noun: str) -> str:
    return "" if number is None else f"{number:,} {noun}{'s' * (number != 1)}"
