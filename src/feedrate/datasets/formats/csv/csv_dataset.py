"""Parse CSV with pyarrow: find a file's delimiter and header, and types that change no value."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from itertools import islice, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from feedrate.datasets.arrow.text_table import BadLine, Parser, TextDataset
from feedrate.datasets.columns import Array
from feedrate.datasets.faults import Damage, Unsupported

# In the order that settles a tie: a comma is the likeliest to be part of a value.
_DELIMITERS = "\t;|,"
# Enough to tell the delimiter, and under the longest value that Python's `csv` takes.
_ROWS_JUDGED, _BYTES_JUDGED = 50, 100_000
# Empty rows, and the line by which Excel is told the delimiter.
_PREAMBLE = re.compile(rb"(?:sep=.(?=[\r\n])|[,;|\t ]*[\r\n])*")
_QUOTE = ord('"')

# What pandas, R, Spark, databases and spreadsheets write for a missing number.
_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "\\N"]
# With a leading zero, or too long for 64 bits, digits are a code and not a number.
_INTEGER = r"-?(0|[1-9][0-9]{0,18})"
_FLOAT = (
    r"[-+]?((0|[1-9][0-9]{0,14})(POINT[0-9]*)?|[0-9]*POINT[0-9]+)(e[-+]?[0-9]+)?"
    r"|[-+]?(nan|inf(inity)?)"
)
_PLAIN = re.compile(r"[-+]?[0-9]*\.?[0-9]+")
_NUMBER = re.compile(_FLOAT.replace("POINT", "[.,]"), re.IGNORECASE)
# As a spreadsheet shows one: with marks between thousands, or another sign for a negative.
_FORMATTED = re.compile(r"[(\u2212]?\d+([.,'\s]\d{3})*([.,]\d+)?[-)%]?")
_TRUE, _FALSE = ["true", "True", "TRUE"], ["false", "False", "FALSE"]

_NO_HEADER = (
    "The first line looks like data and not like a header, so it is a record, and the columns are "
    "named column_0, column_1 and so on. Add a header line if that is wrong."
)
_AS_TEXT = (
    "The column {!r} is read as text, because of values such as {!r}. If it holds numbers, save "
    "them without formatting."
)
_HEADER_FIRST = "Delete any title above the header, and any note below the table."


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    names: list[str]
    """One for each column. Those left over from trailing delimiters are empty."""
    is_spaced: bool
    """A space follows each delimiter."""
    point: str


class CsvParser(Parser):
    _layout: _Layout | None = None
    _has_long_values = False
    """Whether a value in the text being parsed spans lines."""

    def end(self, text: bytes) -> int:
        delimiter = self._layout.delimiter if self._layout else _delimiter(text)
        quotes, end = _quotes(text, delimiter), len(text)
        while end := max(text.rfind(b"\n", 0, end), text.rfind(b"\r", 0, end)) + 1:
            if (before := int(np.searchsorted(quotes, end))) % 2 == 0:
                break
            end = int(quotes[before - 1])
        return end

    def parse(self, text: bytes) -> Any:
        layout, start = (self._layout, 0) if self._layout else self._header(text)
        if layout is None or start == len(text):
            return None
        quotes = _quotes(text, layout.delimiter)
        self._check_quotes(text, quotes, layout.delimiter)
        self._has_long_values = len(quotes) > 0 and bool(
            (np.searchsorted(quotes, _breaks(text)) % 2).any()
        )
        table = self._typed(text, start, layout)
        self._layout = layout
        unnamed = [array for name, array in zip(layout.names, table, strict=True) if not name]
        table = table.select([index for index, name in enumerate(layout.names) if name])
        if any(not pc.all(_is_empty(array)).as_py() for array in unnamed if len(array)):
            raise Unsupported("a column has values and no name", _HEADER_FIRST)
        # A spreadsheet saves the rows that it has only formatted.
        if table.num_columns > 1 and pc.any(_is_empty(table[0])).as_py():
            table = table.filter(pc.invert(reduce(pc.and_, map(_is_empty, table.columns))))
        return table

    def _header(self, text: bytes) -> tuple[_Layout | None, int]:
        """The layout, and where the records start."""
        start = _PREAMBLE.match(text).end()  # type: ignore[union-attr]
        delimiter = _delimiter(text)
        if not (rows := _first_rows(text[start:], delimiter)):
            return None, 0
        is_spaced = len(rows[0]) > 1 and all(cell.startswith(" ") for cell in rows[0][1:])
        header, *body = ([cell.strip() for cell in row] for row in rows)
        usual = Counter(map(len, body)).most_common(1)[0][0] if body else len(header)
        if len(header) < usual or (sum(map(bool, header)) == 1 and header[0] and usual > 2):
            reason = f"there are {sum(map(bool, header))} name(s), above rows of {usual} values"
            raise BadLine(start, Unsupported(reason, _HEADER_FIRST))
        numbers = [cell for row in body for cell in row if _NUMBER.fullmatch(cell)]
        commas, points = (sum(mark in cell for cell in numbers) for mark in ",.")
        point = "," if delimiter != "," and commas > points else "."
        if _is_data(header, body):
            self.warnings.append(_NO_HEADER)
            names = [f"column_{index}" for index in range(len(header))]
            return _Layout(delimiter, names, is_spaced, point), start
        # pandas and R leave the column of row labels without a name.
        last = max((index for index, name in enumerate(header) if name), default=len(header))
        names = [name or (f"column_{n}" if n < last else "") for n, name in enumerate(header)]
        if twice := [name for name, count in Counter(names).items() if name and count > 1]:
            raise BadLine(start, Unsupported(f"two columns are named {twice[0]!r}", "Rename one."))
        return _Layout(delimiter, names, is_spaced, point), _first_end(text, start, delimiter)

    def _check_quotes(self, text: bytes, quotes: Array, delimiter: str) -> None:
        """pyarrow lets a stray quote swallow the records after it."""
        after = np.frombuffer(text, np.uint8).take(quotes[1::2] + 1, mode="clip")
        wrong = np.flatnonzero(~_are_among(after, f'{delimiter}"\r\n '))
        if len(wrong) or len(quotes) % 2:
            opening = quotes[2 * wrong[0] if len(wrong) else -1]
            remedy = "Quote the whole value, and double each quote within it."
            fault = Damage("a value starts with a quote and does not end with one", remedy)
            raise BadLine(self.end(text[:opening]), fault)

    def _typed(self, text: bytes, start: int, layout: _Layout) -> Any:
        """With the types known so far if they hold, or else with wider ones."""
        kinds = [self.types.get(name) if name else pa.string() for name in layout.names]
        if None not in kinds:
            with suppress(pa.ArrowInvalid):
                return self._read(text, start, layout, kinds)
        try:
            texts = self._read(text, start, layout, [pa.string()] * len(kinds))
        except pa.ArrowInvalid:
            if (emptied := _without_blank_lines(text, layout.delimiter)) != text:
                return self._typed(emptied, start, layout)
            raise _ragged(text, start, layout) from None
        kinds = [_kind(a, known, layout.point) for a, known in zip(texts, kinds, strict=True)]
        self.types |= {name: kind for name, kind in zip(layout.names, kinds, strict=True) if name}
        for name, array, kind in zip(layout.names, texts, kinds, strict=True):
            if name and kind == pa.string() and (value := _odd_number(array)):
                self.warnings.append(_AS_TEXT.format(name, value[:40]))
        return self._read(text, start, layout, kinds)

    def _read(self, text: bytes, start: int, layout: _Layout, kinds: list[Any]) -> Any:
        keys = list(map(str, range(len(kinds))))
        block_bytes = len(text) + 1 if self._has_long_values else self.block_bytes(text)
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(text)[start:]),
            pyarrow.csv.ReadOptions(
                use_threads=self.threads, block_size=block_bytes, column_names=keys
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter, newlines_in_values=self._has_long_values
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict(zip(keys, kinds, strict=True)),
                null_values=_MISSING + [f" {word}" for word in _MISSING],
                true_values=_TRUE + [f" {word}" for word in _TRUE],
                false_values=_FALSE + [f" {word}" for word in _FALSE],
                decimal_point=layout.point,
            ),
        )
        columns = [
            pc.utf8_ltrim(array, " ") if layout.is_spaced and array.type == pa.string() else array
            for array in table.columns
        ]
        return pa.Table.from_arrays(columns, layout.names)


class CsvDataset(TextDataset):
    format = "csv"
    parser = CsvParser


def _first_rows(text: bytes, delimiter: str) -> list[list[str]]:
    lines = io.StringIO(text[:_BYTES_JUDGED].decode(errors="replace").replace("\0", " "), "")
    rows = list(islice(filter(any, csv.reader(lines, delimiter=delimiter)), _ROWS_JUDGED + 1))
    return rows[:-1] if len(rows) > 1 and len(text) > _BYTES_JUDGED else rows


def _delimiter(text: bytes) -> str:
    """The one that splits the most rows into the same number of values."""

    def score(delimiter: str) -> tuple[bool, int]:
        widths = [len(row) for row in _first_rows(text[start:], delimiter)]
        width, rows = Counter(widths).most_common(1)[0] if widths else (1, 0)
        return (width == widths[0], rows) if width > 1 else (False, 0)

    start = _PREAMBLE.match(text).end()  # type: ignore[union-attr]
    best = max(_DELIMITERS, key=score)
    return best if score(best)[1] else ","


def _is_data(header: list[str], body: list[list[str]]) -> bool:
    """Whether numbers head the columns of numbers, other than a run such as 0, 1, 2 or years."""
    columns = zip(header, *body, strict=False)
    heads = [head for head, *cells in columns if all(map(_NUMBER.fullmatch, cells))] if body else []
    if not heads or not all(map(_NUMBER.fullmatch, heads)):
        return False
    is_run = all(map(str.isdecimal, heads)) and all(
        int(b) == int(a) + 1 for a, b in pairwise(heads)
    )
    return not (is_run and len(heads) > 1)


def _quotes(text: bytes, delimiter: str) -> Array:
    """The positions of those that open and close values in turn. A doubled one does both."""
    if b'"' not in text:
        return np.empty(0, np.int64)
    data = np.frombuffer(text, np.uint8)
    quotes = np.flatnonzero(data == _QUOTE)
    starts = _are_among(data[quotes - 1], f"{delimiter}\r\n") | (quotes == 0)
    if (starts[2::2] | (quotes[2::2] == quotes[1:-1:2] + 1)).all() and starts[0]:
        return quotes
    # Within a value that does not start with one, as in 5" disk, a quote is only a character.
    kept: list[int] = []
    for at, is_start in zip(quotes.tolist(), starts.tolist(), strict=True):
        if len(kept) % 2 or is_start or (kept and kept[-1] == at - 1):
            kept.append(at)
    return np.array(kept, np.int64)


def _breaks(text: bytes) -> Array:
    data = np.frombuffer(text, np.uint8)
    return np.flatnonzero((data == ord("\n")) | (data == ord("\r")))


def _record_ends(text: bytes, delimiter: str) -> Array:
    breaks = _breaks(text)
    outside = breaks[np.searchsorted(_quotes(text, delimiter), breaks) % 2 == 0]
    return np.append(outside + 1, len(text))


def _first_end(text: bytes, start: int, delimiter: str) -> int:
    ends = _record_ends(text, delimiter)
    end = int(ends[np.searchsorted(ends, start, "right")])
    return len(text) - len(text[end:].lstrip(b"\r\n"))


def _without_blank_lines(text: bytes, delimiter: str) -> bytes:
    """A line of only spaces becomes empty lines, which keeps every position."""
    records = (text[a:b] for a, b in pairwise([0, *_record_ends(text, delimiter).tolist()]))
    return b"".join(
        b"\n" * len(each) if each.strip(b"\r\n").isspace() else each for each in records
    )


def _ragged(text: bytes, start: int, layout: _Layout) -> BadLine | Damage:
    """The first record with another number of values than there are columns."""
    data = np.frombuffer(text, np.uint8)
    marks = np.flatnonzero(data == ord(layout.delimiter))
    marks = marks[np.searchsorted(_quotes(text, layout.delimiter), marks) % 2 == 0]
    bounds = np.concatenate([[0], _record_ends(text, layout.delimiter)])
    counts = np.diff(np.searchsorted(marks, bounds)) + 1
    for index in np.flatnonzero(counts != len(layout.names)).tolist():
        if bounds[index] >= start and text[bounds[index] : bounds[index + 1]].strip(b"\r\n"):
            reason = f"a record has {counts[index]} value(s), and the header {len(layout.names)}"
            return BadLine(int(bounds[index]), Damage(reason, "Correct the line or delete it."))
    return Damage("pyarrow cannot parse it")


def _kind(texts: Any, known: Any, point: str) -> Any:
    """The narrowest type that holds these values, and those that were of the type `known`."""
    values = pc.unique(pc.utf8_trim(texts, " "))
    values = values.filter(pc.invert(pc.is_in(values, pa.array(_MISSING))))

    def all_match(pattern: str) -> bool:
        return bool(pc.all(pc.match_substring_regex(values, f"^(?i:{pattern})$")).as_py())

    if known == pa.string() or not len(values):
        return known or pa.null()
    is_free = known in (None, pa.null())
    if (is_free or known == pa.int64()) and all_match(_INTEGER):
        with suppress(pa.ArrowInvalid):
            return values.cast(pa.int64()).type
    if known != pa.bool_() and all_match(_FLOAT.replace("POINT", f"[{point}]")):
        return pa.float64()
    is_truth = pc.all(pc.is_in(texts, pa.array(_MISSING + _TRUE + _FALSE))).as_py()
    return pa.bool_() if is_truth and (is_free or known == pa.bool_()) else pa.string()


def _odd_number(texts: Any) -> str | None:
    """The first value that keeps a column of mostly numbers from being one, unless it is a code."""
    values = [
        value for value in map(str.strip, texts[:_ROWS_JUDGED].to_pylist()) if value not in _MISSING
    ]
    numbers = [value for value in values if _NUMBER.fullmatch(value) or _FORMATTED.fullmatch(value)]
    odd = (value for value in values if not (_PLAIN.fullmatch(value) or value.isdecimal()))
    return next(odd, None) if 2 * len(numbers) > len(values) else None


def _are_among(data: Array, characters: str) -> Array:
    table = np.zeros(256, bool)
    table[list(characters.encode())] = True
    return table.take(data)


def _is_empty(array: Any) -> Any:
    return pc.equal(array, "") if array.type == pa.string() else pc.is_null(array)
