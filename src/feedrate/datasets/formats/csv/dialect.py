"""Where the records and values of a CSV begin and end, which pyarrow neither finds nor tells."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np

from feedrate.datasets.columns import Array

# In the order that settles a tie: a comma is the likeliest to be part of a value.
_DELIMITERS = "\t;|,"
ROWS_JUDGED = 50
# Those rows may have line breaks within them.
_LINES_JUDGED = 4 * ROWS_JUDGED
# Empty rows, and the line by which Excel is told the delimiter.
_PREAMBLE = re.compile(rb"(?:sep=.(?=[\r\n])|[,;|\t ]*[\r\n])*")


@dataclass(frozen=True)
class Dialect:
    """Each method takes text that starts with a record."""

    delimiter: str
    is_quoted: bool = True
    """If not, a quote is only a character, as in many a TSV."""

    def quotes(self, text: bytes) -> Array:
        """The positions of those that open and close values in turn. A doubled one does both."""
        if not self.is_quoted or b'"' not in text:
            return np.empty(0, np.int64)
        quotes = positions(text, '"')
        starts = self._start_values(text, quotes)
        if starts[0] and (starts[2::2] | (quotes[2::2] == quotes[1:-1:2] + 1)).all():
            return quotes
        # Within a value that does not start with one, as in 5" disk, a quote is only a character.
        kept: list[int] = []
        for at, is_start in zip(quotes.tolist(), starts.tolist(), strict=True):
            if len(kept) % 2 or is_start or (kept and kept[-1] == at - 1):
                kept.append(at)
        return np.array(kept, np.int64)

    def _start_values(self, text: bytes, places: Array) -> Array:
        return np.asarray(are_among(text, places - 1, f"{self.delimiter}\r\n") | (places == 0))

    def stray_quote(self, text: bytes, quotes: Array) -> int | None:
        """The first that starts a value and has no partner at its end."""
        wrong = np.flatnonzero(~are_among(text, quotes[1::2] + 1, f'{self.delimiter}"\r\n'))
        if len(wrong):
            return int(quotes[2 * wrong[0]])
        return int(quotes[-1]) if len(quotes) % 2 else None

    def end(self, text: bytes) -> int:
        """Where the last whole record ends, or 0."""
        quotes, end = self.quotes(text), len(text)
        while end := max(text.rfind(b"\n", 0, end), text.rfind(b"\r", 0, end)) + 1:
            if (before := int(np.searchsorted(quotes, end))) % 2 == 0:
                break
            end = int(quotes[before - 1])
        return end

    def bounds(self, text: bytes) -> list[int]:
        """Of the records, from 0 to the end of the text. An empty line counts as one."""
        return [0, *(self._unquoted(text, "\r\n") + 1).tolist(), len(text)]

    def widths(self, text: bytes, bounds: list[int]) -> Array:
        """How many values each record has."""
        return np.diff(np.searchsorted(self._unquoted(text, self.delimiter), bounds)) + 1

    def is_blank(self, record: bytes) -> bool:
        """Spaces, or a row that a spreadsheet saved because it was formatted."""
        cells = record.split(self.delimiter.encode())
        return record.isspace() or (
            len(cells) > 1 and all(c.strip() in (b"", b'""') for c in cells)
        )

    def first_rows(self, text: bytes) -> list[list[str]]:
        sample = _first_lines(text)
        sample = sample[: self.end(sample)] if len(sample) < len(text) else sample
        records = (
            sample[start:end].rstrip(b"\r\n") for start, end in pairwise(self.bounds(sample))
        )
        filled = (record for record in records if record and not self.is_blank(record))
        return list(map(self._cells, islice(filled, ROWS_JUDGED)))

    def _cells(self, record: bytes) -> list[str]:
        marks = [-1, *self._unquoted(record, self.delimiter).tolist(), len(record)]
        cells = (record[start + 1 : end].decode(errors="replace") for start, end in pairwise(marks))
        return [
            cell[1:-1].replace('""', '"') if self.is_quoted and cell.startswith('"') else cell
            for cell in cells
        ]

    def _unquoted(self, text: bytes, characters: str) -> Array:
        found = positions(text, characters)
        return found.compress(np.searchsorted(self.quotes(text), found) % 2 == 0)


def dialect_of(text: bytes) -> Dialect:
    """The one that splits the most rows into the same number of values."""
    sample = _first_lines(text[after_preamble(text) :])
    tabs = {line.count(b"\t") for line in sample.splitlines() if line}
    if len(tabs) == 1 and 0 not in tabs:
        # Each line is a whole record, so a quote that says otherwise is only a character.
        quotes = Dialect("\t").quotes(sample)
        is_odd = Dialect("\t").stray_quote(sample, quotes) is not None or spans_lines(
            sample, quotes
        )
        return Dialect("\t", is_quoted=not is_odd)

    def score(dialect: Dialect) -> tuple[bool, int]:
        bounds = dialect.bounds(sample)
        records = zip(pairwise(bounds), dialect.widths(sample, bounds).tolist(), strict=True)
        widths = [width for (start, end), width in records if sample[start:end].strip()]
        width, rows = Counter(widths).most_common(1)[0] if widths else (1, 0)
        return (width == widths[0], rows) if width > 1 else (False, 0)

    best = max(map(Dialect, _DELIMITERS), key=score)
    return best if score(best)[1] else Dialect(",")


def after_preamble(text: bytes) -> int:
    match = _PREAMBLE.match(text)
    return match.end() if match else 0


def spans_lines(text: bytes, quotes: Array) -> bool:
    """Whether a quoted value has a line break."""
    return len(quotes) > 0 and bool((np.searchsorted(quotes, positions(text, "\r\n")) % 2).any())


def positions(text: bytes, characters: str) -> Array:
    data = np.frombuffer(text, np.uint8)
    return np.flatnonzero(np.logical_or.reduce([data == byte for byte in characters.encode()]))


def are_among(text: bytes, places: Array, characters: str) -> Array:
    table = np.zeros(256, bool)
    table[list(characters.encode())] = True
    return table.take(np.frombuffer(text, np.uint8).take(places, mode="clip"))


def _first_lines(text: bytes) -> bytes:
    *lines, rest = text.split(b"\n" if b"\n" in text else b"\r", _LINES_JUDGED)
    return text if len(lines) < _LINES_JUDGED else text[: len(text) - len(rest)]
