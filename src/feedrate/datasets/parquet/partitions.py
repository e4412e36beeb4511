"""Columns that exist only in folder names, as in `year=2024/part-0.parquet`."""

import re
from collections.abc import Sequence
from urllib.parse import unquote

from feedrate.datasets.storage import DataFile

# Hive's name for the folder of the rows whose value is null.
_NULL = "__HIVE_DEFAULT_PARTITION__"
# Only a number that would be written back the same way: 007 is a code. 18 digits fit in 64 bits.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def partition_values(file: DataFile) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in file.relative.split("/")[:-1])
    return {
        unquote(name): None if value == _NULL else unquote(value)
        for name, equals, value in pairs
        if name and equals
    }


def partition_types(files: Sequence[DataFile]) -> dict[str, str]:
    types: dict[str, str] = {}
    for file in files:
        for name, value in partition_values(file).items():
            if value is not None and not _INTEGER.fullmatch(value):
                types[name] = "string"
            types.setdefault(name, "int64")
    return types
