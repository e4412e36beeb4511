"""Parse CSV with pyarrow: find a file's header, and types that change no value."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from feedrate.datasets.arrow.text_table import BadLine, Parser, TextDataset
from feedrate.datasets.faults import Damage, Unsupported
from feedrate.datasets.formats.csv.dialect import (
    ROWS_JUDGED,
    Dialect,
    after_preamble,
    are_among,
    dialect_of,
    positions,
    spans_lines,
)

# What pandas, R, Spark, databases and spreadsheets write for a missing number.
_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "\\N"]
# With a leading zero, or too long for 64 bits, digits are a code and not a number.
_INTEGER = r"-?(0|[1-9][0-9]{0,18})"
_FLOAT = (
    r"[-+]?((0|[1-9][0-9]{0,14})(POINT[0-9]*)?|[0-9]*POINT[0-9]+)(e[-+]?[0-9]+)?"
    r"|[-+]?(nan|inf(inity)?)"
)
_CODE = r"^ *(0[0-9]|0[xX])"
_YEARS = range(1800, 2200)
_PLAIN = re.compile(r"[-+]?[0-9]*\.?[0-9]+")
_NUMBER = re.compile(_FLOAT.replace("POINT", "[.,]"), re.IGNORECASE)
# As a spreadsheet shows one: with marks between thousands, or another sign for a negative.
_FORMATTED = re.compile(r"[(\u2212]?\d+([.,'\s]\d{3})*([.,]\d+)?[-)%]?")
_TRUE, _FALSE = ["true", "True", "TRUE"], ["false", "False", "FALSE"]

_NO_HEADER = (
    "The first line looks like data and not like a header, so it is a record, and the columns are "
    "named column_0, column_1 and so on. Add a header line if that is wrong."
)
_NUMBERS_AS_NAMES = (
    "The first line counts from 0, so it is taken for the header that pandas writes. If it is a "
    "record, add a header line."
)
_BLANK_LINES = 'Its empty lines are no records. If they stand for missing values, write them as "".'
_AS_TEXT = (
    "The column {!r} is read as text, because of values such as {!r}. If it holds numbers, save "
    "them without formatting."
)
_HEADER_FIRST = "Delete any title above the header, and any note below the table."


@dataclass(frozen=True)
class _Header:
    names: list[str]
    """One for each column. Those left over from trailing delimiters are empty."""
    is_spaced: bool
    """A space follows each delimiter."""
    point: str


class CsvParser(Parser):
    _dialect = Dialect(",")
    _header: _Header | None = None
    _spans_lines = False
    """Whether a value in the text being parsed does."""

    def end(self, text: bytes) -> int:
        return (self._dialect if self._header else dialect_of(text)).end(text)

    def parse(self, text: bytes) -> Any:
        self._dialect = self._dialect if self._header else dialect_of(text)
        quotes = self._dialect.quotes(text)
        # pyarrow would let it swallow the records after it.
        if (stray := self._dialect.stray_quote(text, quotes)) is not None:
            remedy = "Quote the whole value, and double each quote within it."
            fault = Damage("a value starts with a quote and does not end with one", remedy)
            raise BadLine(self._dialect.end(text[:stray]), fault)
        self._spans_lines = spans_lines(text, quotes)
        header, start = (self._header, 0) if self._header else self._first_line(text)
        table = self._table(text, start, header) if header and text[start:].strip(b"\r\n") else None
        self._header = header
        return table

    def _first_line(self, text: bytes) -> tuple[_Header | None, int]:
        """Also where the records start."""
        start, dialect = after_preamble(text), self._dialect
        if not (rows := dialect.first_rows(text[start:])):
            return None, 0
        is_spaced = len(rows[0]) > 1 and all(cell.startswith(" ") for cell in rows[0][1:])
        first, *body = ([cell.strip() for cell in row] for row in rows)
        usual = Counter(map(len, body)).most_common(1)[0][0] if body else len(first)
        if len(first) < usual or (sum(map(bool, first)) == 1 and first[0] and usual > 2):
            reason = f"there are {sum(map(bool, first))} name(s), above rows of {usual} values"
            raise BadLine(start, Unsupported(reason, _HEADER_FIRST))
        numbers = [
            c for row in body for c in row if dialect.delimiter == ";" and _NUMBER.fullmatch(c)
        ]
        commas, points = (sum(mark in cell for cell in numbers) for mark in ",.")
        point = "," if commas > points else "."
        if (
            usual == 1
            and re.search(rb"[^\r\n]\r?\n(\r?\n)+[^\r\n]", text)
            and not self._spans_lines
        ):
            self.warnings.append(_BLANK_LINES)
        unnamed = [f"column_{index}" for index in range(len(first))]
        # A later file is like the first, however few rows it has to show that.
        is_known = not self.types.keys().isdisjoint(first)
        if list(self.types) == unnamed or (not is_known and _is_data(first, body)):
            self.warnings.append(_NO_HEADER)
            return _Header(unnamed, is_spaced, point), start
        if _counts_up(first):
            self.warnings.append(_NUMBERS_AS_NAMES)
        # pandas and R leave the column of row labels without a name.
        last = max((index for index, name in enumerate(first) if name), default=len(first))
        names = [name or (unnamed[n] if n < last else "") for n, name in enumerate(first)]
        if twice := [name for name, count in Counter(names).items() if name and count > 1]:
            raise BadLine(start, Unsupported(f"two columns are named {twice[0]!r}", "Rename one."))
        return _Header(names, is_spaced, point), start + dialect.bounds(text[start:])[1]

    def _table(self, text: bytes, start: int, header: _Header) -> Any:
        try:
            table = self._typed(text, start, header)
        except pa.ArrowInvalid:
            table = None
        if table is None or _has_empty_row(table):
            # Line breaks take the place of blank records, which keeps every position.
            records = (text[a:b] for a, b in pairwise(self._dialect.bounds(text)))
            filled = b"".join(b"\n" * len(r) if self._dialect.is_blank(r) else r for r in records)
            if filled != text:
                return self._table(filled, start, header)
        if table is None:
            raise self._ragged(text, start, len(header.names))
        unnamed = [array for name, array in zip(header.names, table, strict=True) if not name]
        if any(not pc.all(_is_empty(array)).as_py() for array in unnamed if len(array)):
            raise Unsupported("a column has values and no name", _HEADER_FIRST)
        return table.select([index for index, name in enumerate(header.names) if name])

    def _typed(self, text: bytes, start: int, header: _Header) -> Any:
        """With the types known so far if they hold, or else with wider ones."""
        kinds = [self.types.get(name) if name else pa.string() for name in header.names]
        if None not in kinds and not self._has_codes(text, start, header, kinds):
            with suppress(pa.ArrowInvalid):
                return self._read(text, start, header, dict(enumerate(kinds)))
        texts = self._read(text, start, header, dict.fromkeys(range(len(kinds)), pa.string()))
        kinds = [_kind(a, known, header.point) for a, known in zip(texts, kinds, strict=True)]
        for name, array, kind in zip(header.names, texts, kinds, strict=True):
            if name:
                self.types[name] = kind
            if name and kind == pa.string() and (value := _odd_number(array)):
                self.warnings.append(_AS_TEXT.format(name, value[:40]))
        return self._read(text, start, header, dict(enumerate(kinds)))

    def _has_codes(self, text: bytes, start: int, header: _Header, kinds: list[Any]) -> bool:
        """Whether a column of numbers has a value such as 007 or 0x1F, which pyarrow would take."""
        zeros = positions(text, "0")
        zeros = zeros[are_among(text, zeros - 1, f'{self._dialect.delimiter}\r\n" ') | (zeros == 0)]
        numbers = {
            n: pa.string() for n, kind in enumerate(kinds) if kind in (pa.int64(), pa.float64())
        }
        if not (numbers and are_among(text, zeros + 1, "0123456789xX").any()):
            return False
        texts = self._read(text, start, header, numbers)
        return any(pc.any(pc.match_substring_regex(array, _CODE)).as_py() for array in texts)

    def _read(self, text: bytes, start: int, header: _Header, kinds: dict[int, Any]) -> Any:
        """The columns with these numbers."""
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(text)[start:]),
            pyarrow.csv.ReadOptions(
                use_threads=self.threads,
                block_size=len(text) + 1 if self._spans_lines else self.block_bytes(text),
                column_names=list(map(str, range(len(header.names)))),
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._dialect.delimiter,
                quote_char='"' if self._dialect.is_quoted else False,
                newlines_in_values=self._spans_lines,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                include_columns=list(map(str, kinds)),
                column_types={str(index): kind for index, kind in kinds.items()},
                null_values=_MISSING + [f" {word}" for word in _MISSING],
                true_values=_TRUE + [f" {word}" for word in _TRUE],
                false_values=_FALSE + [f" {word}" for word in _FALSE],
                decimal_point=header.point,
            ),
        )
        columns = [
            pc.utf8_ltrim(array, " ") if header.is_spaced and array.type == pa.string() else array
            for array in table.columns
        ]
        return pa.Table.from_arrays(columns, [header.names[index] for index in kinds])

    def _ragged(self, text: bytes, start: int, width: int) -> BadLine | Damage:
        """The first record with another number of values than there are columns."""
        bounds = self._dialect.bounds(text)
        widths = self._dialect.widths(text, bounds).tolist()
        for (at, end), count in zip(pairwise(bounds), widths, strict=True):
            if count != width and at >= start and text[at:end].strip(b"\r\n"):
                reason = f"a record has {count} value(s), and the header {width}"
                return BadLine(at, Damage(reason, "Correct the line or delete it."))
        return Damage("pyarrow cannot parse it")


class CsvDataset(TextDataset):
    format = "csv"
    parser = CsvParser


def _is_data(first: list[str], body: list[list[str]]) -> bool:
    """Whether numbers head the columns of numbers, and are neither years nor 0, 1, 2."""
    heads = [
        head
        for head, *cells in zip(first, *body, strict=False)
        if all(_NUMBER.fullmatch(cell) or cell in _MISSING for cell in cells)
        and (not cells or any(map(_NUMBER.fullmatch, cells)))
        and head not in _MISSING
    ]
    if not heads or not all(map(_NUMBER.fullmatch, heads)) or _counts_up(first):
        return False
    years = [
        int(head) for head in heads if len(head) == 4 and head.isdecimal() and int(head) in _YEARS
    ]
    return not (len(heads) == len(years) > 1 and years == sorted(set(years)))


def _counts_up(first: list[str]) -> bool:
    names = first if first[0] else first[1:]
    return len(names) > 1 and names == list(map(str, range(len(names))))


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
        value for value in map(str.strip, texts[:ROWS_JUDGED].to_pylist()) if value not in _MISSING
    ]
    numbers = [value for value in values if _NUMBER.fullmatch(value) or _FORMATTED.fullmatch(value)]
    odd = (value for value in values if not (_PLAIN.fullmatch(value) or value.isdecimal()))
    return next(odd, None) if 2 * len(numbers) > len(values) else None


def _has_empty_row(table: Any) -> bool:
    if table.num_columns < 2 or not pc.any(_is_empty(table[0])).as_py():
        return False
    return bool(pc.any(reduce(pc.and_, map(_is_empty, table.columns))).as_py())


def _is_empty(array: Any) -> Any:
    return pc.equal(array, "") if array.type == pa.string() else pc.is_null(array)
