"""A case: plain data that says what to run, and in what kind of process."""

from typing import TypeAlias

from msgspec import Struct

SettingValue: TypeAlias = bool | int | float | str | None
Settings: TypeAlias = dict[str, SettingValue]


class NamedSource(Struct, frozen=True, tag="named"):
    """`file.py:name` or `package.module:name`."""

    location: str
    attribute: str
    is_file: bool
    # Pickled, because a message would turn a tuple into a list.
    arguments: bytes | None = None


class LiveSource(Struct, frozen=True, tag="live"):
    """A function or a pipeline handed over in Python, pickled with its arguments."""

    # None where it cannot be pickled; the inline executor then holds the object itself.
    payload: bytes | None
    sys_path: tuple[str, ...] = ()


class DatasetSource(Struct, frozen=True, tag="dataset"):
    path: str
    fields: tuple[str, ...] = ()


Source: TypeAlias = NamedSource | LiveSource | DatasetSource


class Process(Struct, frozen=True):
    """What a case needs of its process. Cases that agree here can share a parent."""

    python: str | None = None
    env: tuple[tuple[str, str], ...] = ()
    # False starts each trial in a fresh interpreter, for systems where forking is unsafe.
    fork: bool = True


class Case(Struct, frozen=True):
    name: str
    source: Source
    settings: Settings = {}
    process: Process = Process()
    records_per_item: int | None = None
    step_seconds: float | None = None
