"""A run's rows as CSV, in which no cell is a formula."""

import csv
import io

from feedrate.errors import UsageError
from feedrate.model.run import Run
from feedrate.report import figures

_FORMULA_STARTS = ("=", "+", "-", "@")


def render(run: Run) -> bytes:
    rows = run.rows()
    if not rows:
        raise UsageError("This run has no results, fields or operations to put in a CSV file.")
    text = io.StringIO()
    # Quoted, so that a spreadsheet that splits at semicolons finds no formula after one.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(
        [_cell(each) for each in row] for row in [rows[0], *(r.values() for r in rows)]
    )
    return text.getvalue().encode()


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    line = figures.line(value)
    return f"'{line}" if line.lstrip().startswith(_FORMULA_STARTS) else line
