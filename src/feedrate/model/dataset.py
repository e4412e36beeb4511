"""What is known about a dataset. A figure that is not known is None, never 0."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Field:
    """One named value of every record."""

    name: str
    type: str = ""
    shape: tuple[int | None, ...] | None = None
    """Of one record's value: () is a scalar, and None within it is a length that varies."""
    optional: bool | None = None
    """Whether some records lack a value."""
    encoding: str | None = None
    """How a value is packed in the file, such as png or npy."""
    share: float | None = None
    """Of the stored bytes of all the fields, 0 to 1."""


@dataclass(frozen=True, kw_only=True)
class DatasetInfo:
    path: str = ""
    """As the user gave it, less any credentials."""
    format: str
    records: int | None = None
    fields: list[Field] = field(default_factory=list)
    files: int | None = None
    disk_bytes: int | None = None
    row_groups: int | None = None
    compression: list[str] = field(default_factory=list)
    """Every kind in use; "none" is a kind."""
    message: str | None = None
    """What a TFRecord holds: Example, SequenceExample or other."""
    files_passed_over: int = 0
    """Hidden names and side files. A folder that is not entered counts once."""
    scanned: bool = False
    """Whether the fields describe every record, and not only the first ones."""
    verified: bool = False
    """Whether every record was read, checked and decoded."""
    remote: bool | None = None
    """This and the next three are known where the dataset was timed."""
    selected_bytes: int | None = None
    """What the selected fields take in local files."""
    memory_bytes: int | None = None
    """What the trials could use: the machine's, or less under a cgroup's limit."""
    larger_than_memory: bool | None = None
    """Of the selected bytes, or of a shard's share of them."""
    warnings: list[str] = field(default_factory=list)
