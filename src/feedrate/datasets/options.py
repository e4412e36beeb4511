"""How to read a dataset. Importing this costs neither numpy nor pyarrow."""

import functools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

from feedrate.agent.errors import UsageError
from feedrate.datasets.faults import MAX_FIELDS

# Several times the cores of the largest single machines; more is a typing slip.
MAX_WORKERS = 1024
# Common in TensorFlow 1 programs.
_MIN_AFTER_DEQUEUE = 1000

Pool = Literal["none", "thread", "process"]
Positive = Annotated[int, msgspec.Meta(ge=1)]
Natural = Annotated[int, msgspec.Meta(ge=0)]
Workers = Annotated[int, msgspec.Meta(ge=1, le=MAX_WORKERS)]


class ReadOptions(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    fields: tuple[str, ...] = ()
    """Regexes, each matched against the whole name. None given reads every field."""
    batch_size: Positive | None = None
    pool: Pool = "thread"
    workers: Workers = 2
    shuffle_buffer: Natural = 0
    shuffle_files: bool = False
    seed: Natural = 0
    decode: bool = True
    shard_index: Natural = 0
    shard_count: Positive = 1

    def __post_init__(self) -> None:
        # msgspec reports a ValueError raised here as its own ValidationError.
        if self.shard_index >= self.shard_count:
            raise ValueError(
                f"shard_index must be below shard_count ({self.shard_count}), "
                f"and is {self.shard_index}"
            )
        for pattern in self.fields:
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"the field pattern {pattern!r} is no regex: {error}") from None

    @property
    def requests(self) -> int:
        """How many requests to a remote store may be open at once for one file."""
        return 1 if self.pool == "none" else self.workers

    def selects(self, name: str) -> bool:
        return not self.fields or _matches(self.fields, name)

    def unmatched(self, names: Iterable[str]) -> list[str]:
        """The patterns that match none of these names."""
        known = list(names)
        return [p for p in self.fields if not any(re.fullmatch(p, name) for name in known)]


# Every chunk asks about every field.
@functools.lru_cache(maxsize=2 * MAX_FIELDS)
def _matches(patterns: tuple[str, ...], name: str) -> bool:
    return any(re.fullmatch(pattern, name) for pattern in patterns)


def checked_options(values: Mapping[str, object]) -> ReadOptions:
    try:
        return msgspec.convert(values, ReadOptions)
    except msgspec.ValidationError as error:
        names = ", ".join(ReadOptions.__struct_fields__)
        raise UsageError(f"Bad read option: {error}. The options are: {names}.") from None


@dataclass(frozen=True)
class Shuffling:
    """The sizes of a random shuffle queue, in records."""

    capacity: int
    min_after_dequeue: int


def shuffling(capacity: int | None, min_after_dequeue: int | None, room: int) -> Shuffling:
    """Work out whichever is not given. `room` is the usual gap between the two."""
    if min_after_dequeue is None:
        # Four fifths is the share that Petastorm's benchmark keeps.
        min_after_dequeue = _MIN_AFTER_DEQUEUE if capacity is None else capacity * 4 // 5
    capacity = capacity or min_after_dequeue + room
    if capacity <= min_after_dequeue:
        raise UsageError(
            f"capacity must be above min_after_dequeue ({min_after_dequeue}), and is {capacity}. "
            "Nothing could ever leave that queue."
        )
    return Shuffling(capacity, min_after_dequeue)
