"""A run's rows as CSV, in which no cell is a formula."""

import csv
import io
import re

from feedrate.agent.errors import UsageError
from feedrate.model import figures
from feedrate.model.output_file import Kind
from feedrate.model.run import Run

# Where the comma is the decimal mark, a spreadsheet splits at semicolons, even within our quotes.
_BEFORE_A_FORMULA = re.compile(r'(?:^|(?<=;))(?=[\s"]*[=+@-])')

# How the header begins for results, a dataset's fields and a trace's operations.
_HEADER = re.compile(
    rb'"name",(?:"status","unit","rate","rate_low","rate_high"'
    rb'|"type",(?:"shape"|"optional"|"encoding"|"share")|(?:"category",)?"seconds","count")'
)

KIND = Kind("CSV report", lambda head, _: _HEADER.match(head))


def render(run: Run) -> bytes:
    rows = run.rows()
    if not rows:
        raise UsageError("This run has no results, fields or operations to put in a CSV file.")
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(
        [_cell(each) for each in row] for row in [rows[0], *(r.values() for r in rows)]
    )
    return text.getvalue().encode()


def _cell(value: object) -> object:
    return _BEFORE_A_FORMULA.sub("'", figures.line(value)) if isinstance(value, str) else value
