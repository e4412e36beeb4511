"""An inspected dataset: its layout, and its fields."""

from feedrate.model import figures
from feedrate.model.dataset import DatasetInfo, Field
from feedrate.model.run import Run
from feedrate.report.charts import Bar, BarChart, exact
from feedrate.report.document import Column, Document, Row, Table, present
from feedrate.report.views import context


def document(run: Run) -> Document:
    assert run.dataset is not None
    fields = run.dataset.fields
    columns = [
        *(Column(header, "text") for header in ("field", "type", "shape")),
        Column("share of bytes"),
        Column("notes" * any(each.encoding or each.optional for each in fields), "text"),
    ]
    return Document(
        headline=_headline(run.dataset),
        remarks=present(
            _layout(run.dataset),
            _largest(fields),
            "Every record was read, checked and decoded." * run.dataset.verified,
        ),
        tables=[Table("Fields", columns, [Row(_cells(field)) for field in fields])],
        charts=lambda: [_shares(fields)],
    )


def _headline(dataset: DatasetInfo) -> str:
    known = dataset.records
    records = "uncounted records" if known is None else figures.counted(known, "record")
    fields = f" with {figures.counted(len(dataset.fields), 'field')}" * bool(dataset.fields)
    return f"{dataset.path or 'dataset'}: {records}{fields}, as {context.format_of(dataset)}."


def _layout(dataset: DatasetInfo) -> str | None:
    parts = context.storage_of(dataset)
    return f"Stored: {', '.join(parts)}." if parts else None


def _largest(fields: list[Field]) -> str | None:
    top = max(fields, key=lambda each: each.share or 0.0, default=None)
    if len(fields) < 2 or not (top and top.share):
        return None
    return f"The largest field is {top.name}, with {figures.share(top.share)} of the bytes."


def _cells(field: Field) -> list[str]:
    lengths = ["?" if length is None else str(length) for length in field.shape or ()]
    shape = "-" if field.shape is None else " x ".join(lengths) or "scalar"
    notes = ", ".join(present(field.encoding, "optional" if field.optional else None))
    return [field.name, field.type, shape, figures.or_dash(field.share, figures.share), notes]


def _shares(fields: list[Field]) -> BarChart:
    bars = [
        Bar(each.name, exact(100 * each.share), figures.share(each.share), each.type)
        for each in fields
        if each.share is not None
    ]
    return BarChart("Bytes by field", "share of the stored bytes (%)", bars)
