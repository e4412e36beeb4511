"""The events of a Chrome trace, a batch at a time, whatever lies between or inside them.

A streaming JSON parser stops for good at the first fault. Here a batch is decoded in one call, and
only a batch that fails is taken event by event.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

# An event that has not ended after this much text is taken to be damaged.
LONGEST_EVENT = 16_000_000
_HEAD_CHARACTERS = 1_000_000
_ARRAY = re.compile(r'"traceEvents"\s*:\s*\[')
_SEPARATORS = re.compile(r"[\s,]*")
_NEXT_EVENT = re.compile(r'\{\s*"(?:ph|name|cat|pid|tid|ts|dur|args)"\s*:')
_BOUNDARY = re.compile(rf"[}}\n]\s*,?\s*(?={_NEXT_EVENT.pattern})")
# What PyTorch has written: a Windows path as it is, and N/A for a number.
_STRAY_BACKSLASH = re.compile(r'(\\u[0-9a-fA-F]{4}|\\[\\/]|\\"(?!\s*[,}]))|\\')
_BARE_WORD = re.compile(r'("(?:[^"\\]|\\.)*")|N/A|-?\b(?:nan|inf)\b')
_LENIENT = json.JSONDecoder(strict=False)


class Args(msgspec.Struct, gc=False):
    name: Any = None
    labels: Any = None
    step_num: Any = None


class Event(msgspec.Struct, gc=False):
    ph: str = ""
    name: str | int | float | None = ""
    cat: str | None = ""
    pid: int | float | str | None = 0
    tid: int | float | str | None = 0
    ts: int | float | str | None = None
    dur: int | float | str | None = None
    args: Args | list[Any] | str | None = None


_BATCH = msgspec.json.Decoder(list[Event])


class EventStream:
    def __init__(self, pieces: Iterator[str]) -> None:
        self.mended = 0
        self.dropped = 0
        self.is_cut = False
        # The text before the events.
        self.head = ""
        self._pieces = pieces
        self._text = ""
        self._is_bare = False
        self._has_closed = False

    def find_array(self) -> bool:
        for piece in self._pieces:
            self._text = (self._text + piece).lstrip()
            if not self.head and self._text.startswith("["):
                self._text, self._is_bare = self._text[1:], True
                return True
            match = _ARRAY.search(self._text)
            if len(self.head) < _HEAD_CHARACTERS:
                self.head += piece
            if match:
                self._text = self._text[match.end() :]
                return True
            self._text = self._text[-100:]
        return False

    def batches(self) -> Iterator[list[Event]]:
        for piece in self._pieces:
            self._text += piece
            yield self._whole_batch() or self._one_by_one(is_last=False)
            if self._has_closed:
                return
        yield self._one_by_one(is_last=True)
        # The format lets a bare array stay open, for programs that write until they die.
        self.is_cut |= not self._has_closed and not self._is_bare

    def _whole_batch(self) -> list[Event]:
        """Text that starts at an event and decodes has also ended at one."""
        text = self._text.lstrip(", \t\r\n")
        for boundary in reversed(list(_BOUNDARY.finditer(text, max(0, len(text) - 30_000)))[-3:]):
            try:
                batch = _BATCH.decode(f"[{text[: boundary.end()].rstrip().rstrip(',')}]")
            except (msgspec.DecodeError, RecursionError):
                continue
            self._text = text[boundary.end() :]
            return batch
        return []

    def _one_by_one(self, is_last: bool) -> list[Event]:
        text, batch = self._text, []
        position = _skip(text, 0)
        while position < len(text):
            if text[position] == "]":
                self._has_closed = True
                break
            try:
                value, end = _LENIENT.raw_decode(text, position)
            except (ValueError, RecursionError) as error:
                boundary = _BOUNDARY.search(text, position)
                # Until more text has come, an event that is not all here looks damaged too.
                may_go_on = not is_last and len(text) - position < LONGEST_EVENT
                if may_go_on and (not boundary or _is_at_end(error)):
                    break
                end = boundary.end() if boundary else len(text)
                value = self._mend(text[position:end], is_last and not boundary)
            try:
                batch.append(msgspec.convert(value, Event))
            except (msgspec.ValidationError, UnicodeError):
                self.dropped += 1
            position = _skip(text, end)
        self._text = text[position:]
        return batch

    def _mend(self, damaged: str, ends_the_file: bool) -> Any:
        """The event that the text starts with, or None."""
        text = _STRAY_BACKSLASH.sub(lambda match: match[1] or r"\\", damaged)
        text = _BARE_WORD.sub(lambda match: match[1] or "null", text)
        try:
            value, used = _LENIENT.raw_decode(text)
        except (ValueError, RecursionError) as error:
            self.is_cut = ends_the_file and _is_at_end(error)
            self._has_closed = ends_the_file and "]" in text
            return None
        self.mended += 1
        self._has_closed = text.startswith("]", _skip(text, used))
        return value


def _skip(text: str, position: int) -> int:
    match = _SEPARATORS.match(text, position)
    return match.end() if match else position


def _is_at_end(error: Exception) -> bool:
    """Whether decoding failed because the text ran out, perhaps inside a word or an escape."""
    return isinstance(error, json.JSONDecodeError) and (
        error.msg.startswith("Unterminated string") or len(error.doc) - error.pos < len("\\u0000")
    )
