"""JSON Lines: one object on each line. pyarrow is imported once such a file is opened."""

import re

from feedrate.datasets.format import Dataset, Format, Found
from feedrate.datasets.signatures import JSON_LINES_SUFFIXES, is_text, plain_suffix

# An object that fills its line, or that goes on for all that is seen. Indented JSON does neither.
_FIRST_LINE = re.compile(rb'(\xef\xbb\xbf)?\s*\{[ \t]*(\}|"[^\r\n]*(\}[ \t]*[\r\n]|\Z))')


def _recognises(head: bytes, path: str) -> bool:
    is_named = plain_suffix(path) in JSON_LINES_SUFFIXES
    return is_text(head) and (is_named or bool(_FIRST_LINE.match(head)))


def _open(found: Found) -> Dataset:
    from feedrate.datasets.formats.json_lines.json_dataset import JsonDataset

    return JsonDataset(found)


FORMAT = Format(
    name="jsonl",
    title="JSON Lines",
    recognises=_recognises,
    open=_open,
    may_be_compressed=True,
    may_be_empty=True,
    is_text=True,
)
