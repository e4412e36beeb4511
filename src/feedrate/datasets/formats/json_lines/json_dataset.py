"""Parse JSON Lines with pyarrow, and with Python wherever that would refuse or change a value."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from feedrate.datasets.arrow.schemas import has_null_type
from feedrate.datasets.arrow.text_table import MIXED, BadLine, Parser, TextDataset, is_mixed
from feedrate.datasets.columns import Column, objects
from feedrate.datasets.faults import MAX_SCHEMA_DEPTH, Damage, OverLimit, Unsupported
from feedrate.datasets.format import Chunk
from feedrate.datasets.options import ReadOptions

# Past this, a float cannot hold every integer.
_EXACT = 2**53
# Far more than data has, and far less than fills a stack.
_SAFE_DEPTH = 1000
# Objects are maps if they have more keys than this among them, and each has under a quarter.
_FEW_KEYS, _MOST_GAPS = 32, 4
# To find those, about so many lines are parsed twice, and at most one in so many of longer ones.
_LINES_JUDGED, _LEAST_STEP = 100, 10
_ONE_A_LINE = "Write one object on each line."


class JsonParser(Parser):
    def end(self, text: bytes) -> int:
        return text.rfind(b"\n") + 1 or text.rfind(b"\r") + 1

    def parse(self, text: bytes) -> Any:
        if not text or text.isspace():
            return None
        table = self._with_arrow(text) or self._with_python(text)
        for column in table.schema:
            if is_mixed(column) or not has_null_type(column.type):
                self.types[column.name] = None if is_mixed(column) else column.type
        return table

    def _with_arrow(self, text: bytes) -> Any:
        if None in self.types.values() or not _is_usual(text) or _has_maps(text):
            return None
        with suppress(pa.ArrowException):
            table = self._read(text, pa.schema(self.types))
            # pyarrow takes text that looks like a time for one, unless it is told otherwise.
            schema = pa.schema([(field.name, _as_text(field.type)) for field in table.schema])
            if schema != table.schema:
                table = self._read(text, schema)
            table.validate()
            if not any(
                _may_be_rounded(array) for column in table.columns for array in column.chunks
            ):
                return table
        return None

    def _read(self, text: bytes, schema: Any) -> Any:
        return pyarrow.json.read_json(
            pa.BufferReader(text),
            pyarrow.json.ReadOptions(use_threads=self.threads, block_size=self.block_bytes(text)),
            pyarrow.json.ParseOptions(explicit_schema=schema),
        )

    def _with_python(self, text: bytes) -> Any:
        records = list(_records(text))
        names = dict.fromkeys([*self.types, *(name for record in records for name in record)])
        columns = [self._column(name, [each.get(name) for each in records]) for name in names]
        schema = pa.schema([field for field, _ in columns])
        return pa.Table.from_arrays([array for _, array in columns], schema=schema)

    def _column(self, name: str, values: list[Any]) -> tuple[Any, Any]:
        """With its own type, since a cast to the known one could cut a fraction off."""
        known = self.types.get(name, pa.null())
        # Python takes a truth value for a number.
        if known is not None and len(_kinds(values) & {bool, float}) < 2 and not _are_maps(values):
            with suppress(pa.ArrowException, OverflowError, UnicodeError):
                array = pa.array(values)
                if known == pa.float64() and array.type == pa.int64():
                    array = array.cast(known)
                return pa.field(name, array.type), array
        texts = [None if value is None else json.dumps(value) for value in values]
        return pa.field(name, pa.string(), metadata={MIXED: b""}), pa.array(texts, pa.string())


class JsonDataset(TextDataset):
    format = "jsonl"
    parser = JsonParser

    def _column(self, chunk: Chunk, name: str, array: Any, options: ReadOptions) -> Column:
        schema = chunk.items.schema
        if name in schema.names and is_mixed(schema.field(name)):
            return objects([text and json.loads(text) for text in array.to_pylist()])
        return super()._column(chunk, name, array, options)


def _is_usual(text: bytes) -> bool:
    """Some versions of pyarrow crash on a line of `null`, and on very deep nesting."""
    data = np.frombuffer(text, np.uint8)
    starts = np.append(0, np.flatnonzero(data[:-1] == ord("\n")) + 1)
    if data[starts].tobytes().translate(None, b"{\r\n"):
        return False
    if np.diff(starts, append=len(data)).max() <= _SAFE_DEPTH:
        return True
    # With this bit set, square brackets are curly ones.
    curly = data | 0x20
    brackets = curly[(curly == ord("{")) | (curly == ord("}"))]
    depths = np.cumsum(np.where(brackets == ord("{"), 1, -1))
    return bool((depths - np.minimum.accumulate(depths)).max(initial=0) <= _SAFE_DEPTH)


def _has_maps(text: bytes) -> bool:
    """Judged by lines from all over the text, if it has any object within another."""
    data = np.frombuffer(text, np.uint8)
    ends = np.append(np.flatnonzero(data == ord("\n")), len(data))
    if np.count_nonzero(data == ord("{")) <= np.count_nonzero(np.diff(ends, prepend=-1) > 2):
        return False
    bounds = np.stack([np.append(0, ends[:-1] + 1), ends], axis=1)
    step = max(len(bounds) // _LINES_JUDGED, min(len(bounds) // 8, _LEAST_STEP), 1)
    try:
        records = list(
            _records(b"\n".join(text[start:end] for start, end in bounds[::step].tolist()))
        )
    except BadLine:
        return True
    names = {name for record in records for name in record}
    return any(_are_maps([record.get(name) for record in records]) for name in names)


def _are_maps(values: list[Any]) -> bool:
    """Whether their keys are data, as in word counts. A column for each would fill the memory."""
    paths = [set(_paths(value)) for value in values if isinstance(value, dict | list)]
    count = len(set().union(*paths))
    return count > _FEW_KEYS and count * len(paths) > _MOST_GAPS * sum(map(len, paths))


def _paths(value: Any) -> Iterator[tuple[str, ...]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield (key,)
            yield from ((key, *path) for path in _paths(inner))
    elif isinstance(value, list):
        for inner in value:
            yield from _paths(inner)


def _records(text: bytes) -> Iterator[dict[str, Any]]:
    at = 0
    for line in text.splitlines(keepends=True):
        if line.lstrip().startswith(b"["):
            raise BadLine(at, Unsupported("the JSON is no object", _ONE_A_LINE))
        if not line.isspace():
            try:
                record = json.loads(line.decode())
                _kinds([record])
            except ValueError as error:
                reason = getattr(error, "msg", error)
                raise BadLine(at, Damage(f"the JSON is malformed or cut off ({reason})")) from None
            except RecursionError:
                deep = OverLimit(f"the JSON nests deeper than the limit of {MAX_SCHEMA_DEPTH}")
                raise BadLine(at, deep) from None
            if not isinstance(record, dict):
                raise BadLine(at, Unsupported("the JSON is no object", _ONE_A_LINE))
            yield record
        at += len(line)


def _kinds(values: Any, depth: int = 0) -> set[type]:
    """The types of the values, at any depth."""
    if depth > MAX_SCHEMA_DEPTH:
        raise RecursionError
    kinds = set(map(type, values))
    for value in values if kinds & {list, dict} else ():
        if isinstance(value, list | dict):
            kinds |= _kinds(value.values() if isinstance(value, dict) else value, depth + 1)
    return kinds


def _as_text(kind: Any, depth: int = 0) -> Any:
    if depth > MAX_SCHEMA_DEPTH:
        raise pa.ArrowInvalid
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _as_text(field.type, depth + 1)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_as_text(kind.value_type, depth + 1))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _may_be_rounded(array: Any) -> bool:
    """pyarrow makes a float of an integer that is too large, or that has a float beside it."""
    if pa.types.is_struct(array.type):
        return any(map(_may_be_rounded, array.flatten()))
    if pa.types.is_list(array.type):
        return _may_be_rounded(array.flatten())
    return pa.types.is_floating(array.type) and (pc.max(pc.abs(array)).as_py() or 0) >= _EXACT
