"""One schema from those of many files."""

from collections import Counter
from collections.abc import Collection
from typing import Any

import pyarrow as pa

from feedrate.agent.errors import DataError
from feedrate.datasets.faults import MAX_SCHEMA_DEPTH, Fault, OverLimit, Unsupported
from feedrate.datasets.storage import DataFile


class Schemas:
    """Files may differ in column order, in nullability and by added columns."""

    def __init__(self) -> None:
        self.types: dict[str, Any] = {}
        self.required: set[str] = set()
        """The columns that every file has, and declares free of nulls."""
        self._origins: dict[str, DataFile] = {}
        self._last: Any = None

    def add(self, file: DataFile, schema: Any) -> None:
        if self._last is None or not schema.equals(self._last):
            required = {field.name for field in schema if not field.nullable}
            self.required = required if self._last is None else self.required & required
            self._unify(file, schema)
            self._last = schema

    def _unify(self, file: DataFile, schema: Any) -> None:
        origins = self._origins
        if repeated := [name for name, count in Counter(schema.names).items() if count > 1]:
            twice = Unsupported(f"it has two columns named {repeated[0]!r}", "Rename one.")
            raise twice.of(file.name)
        if origins:
            check_same_table(file, schema.names, next(iter(origins.values())), origins)
        for field in schema:
            known = self.types.get(field.name)
            try:
                essence = _essence(field.type)
            except Fault as fault:
                raise fault.of(file.name) from None
            if known is None or pa.types.is_null(known):
                self.types[field.name], origins[field.name] = field.type, file
            elif not pa.types.is_null(field.type) and essence != _essence(known):
                if (filled := _filled(known, field.type)) is None:
                    raise DataError(
                        f"The column {field.name!r} is {known} in {origins[field.name].name} but "
                        f"{field.type} in {file.name}. Rewrite one of them, or read them apart."
                    )
                self.types[field.name] = filled


def check_same_table(
    file: DataFile, names: Collection[str], first: DataFile, known: Collection[str]
) -> None:
    if names and set(known).isdisjoint(names):
        raise DataError(
            f"{file.name} shares no column with {first.name}, so they "
            "are two tables. Name the files of one, by a folder or a glob."
        )


def has_null_type(kind: Any) -> bool:
    """A writer that saw only empty lists or missing members gives them the type null."""
    children = (kind.field(index).type for index in range(kind.num_fields))
    return bool(pa.types.is_null(kind)) or any(map(has_null_type, children))


def _filled(one: Any, other: Any) -> Any:
    """The type of both, if they differ only where one of them has the type null."""
    if not (has_null_type(one) or has_null_type(other)):
        return None
    try:
        return pa.unify_schemas([pa.schema({"": one}), pa.schema({"": other})]).types[0]
    except pa.ArrowException:
        return None


def _essence(kind: Any, depth: int = 0) -> object:
    """A type without what does not change its values: nullability, offset width, item names."""
    if depth > MAX_SCHEMA_DEPTH:
        raise OverLimit(f"a type nests deeper than the limit of {MAX_SCHEMA_DEPTH}")
    if pa.types.is_dictionary(kind):
        return _essence(kind.value_type, depth + 1)
    if pa.types.is_map(kind):
        return "map", _essence(kind.key_type, depth + 1), _essence(kind.item_type, depth + 1)
    if pa.types.is_struct(kind):
        return {field.name: _essence(field.type, depth + 1) for field in kind}
    if is_list(kind):
        return "list", getattr(kind, "list_size", None), _essence(kind.value_type, depth + 1)
    return str(kind).removeprefix("large_").removesuffix("_view")


def is_list(kind: Any) -> bool:
    types = pa.types
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))
