"""Why some bytes cannot be read: they are damaged, of a kind that is not read, or past a limit.

A decoder raises one of these without knowing where its bytes lie. The caller does, and turns it
into the user's error. A failure of the storage is none of them, so nothing here can catch one.
"""

from typing import ClassVar, TypeVar

from feedrate.agent.errors import DamageError, DataError, LimitError, UnsupportedError

OWN_LOADER = "To measure it with a loader of your own, name that as file.py:name."

F = TypeVar("F", bound="Fault")

# The limits bound untrusted input, each well above what real data needs.
# Half of what protobuf can parse at all, and hundreds of times a video clip or a CT volume.
MAX_RECORD_BYTES = 1 << 30
# Deflate peaks at 1032 to 1, on one repeated byte. Small files of blank masks come near that,
# so the ratio counts only once the output is large enough to do harm.
MAX_EXPANSION_RATIO = 1000
EXPANSION_FREE_BYTES = 256 << 20
# Zstandard shrinks raw masks far more, and a Parquet column is unpacked a page at a time. The
# format's largest page is this size.
PARQUET_FREE_BYTES = 2 << 30
# A pickled Petastorm schema takes about 200 bytes a field and nests about 10 deep.
MAX_SCHEMA_BYTES = 4 << 20
MAX_SCHEMA_DEPTH = 64
# The widest public tables have a few thousand columns.
MAX_FIELDS = 20_000
# A shard's name has five digits for the count.
MAX_SHARDS = 99_999


class Fault(Exception):
    """Its arguments are the reason and, if there is a better one than the usual, the remedy."""

    error: ClassVar[type[DataError]]
    verdict: ClassVar[str]
    usual_remedy: ClassVar[str] = OWN_LOADER

    def __init__(self, reason: str, remedy: str | None = None) -> None:
        super().__init__(reason)
        self.remedy = remedy or self.usual_remedy

    def within(self: F, context: str) -> F:
        return type(self)(f"{context}, {self}", self.remedy)

    def of(self, subject: str) -> DataError:
        """The error for a file as a whole."""
        return self._error(subject, "")

    def at(self, file: str, offset: int, good_records: int, inflated: bool = False) -> DataError:
        records = "record" if good_records == 1 else "records"
        place = f" at offset {offset}, after {good_records} good {records}"
        return self._error(file, place, " (the offset is after inflating)" if inflated else "")

    def _error(self, subject: str, place: str, note: str = "") -> DataError:
        reason = " ".join(str(self).split()).rstrip(".")
        return self.error(f"{subject} {self.verdict}{place}: {reason}{note}. {self.remedy}")


class Damage(Fault):
    error = DamageError
    verdict = "is unreadable"
    usual_remedy = "Restore the file or leave it out."


class Unsupported(Fault):
    error = UnsupportedError
    verdict = "is not supported"


class OverLimit(Fault):
    error = LimitError
    verdict = "is past a limit of feedrate's"


def check_record_size(size_bytes: int) -> None:
    if size_bytes > MAX_RECORD_BYTES:
        raise OverLimit(f"a record of {size_bytes} bytes is over the limit of {MAX_RECORD_BYTES}")


def check_expansion(packed_bytes: int, unpacked_bytes: int, free_bytes: int | None = None) -> None:
    if unpacked_bytes > max(free_bytes or EXPANSION_FREE_BYTES, packed_bytes * MAX_EXPANSION_RATIO):
        raise OverLimit(
            f"{packed_bytes} bytes expand to {unpacked_bytes}, "
            f"over the limit of {MAX_EXPANSION_RATIO} to 1"
        )


def check_field_count(count: int) -> None:
    if count > MAX_FIELDS:
        raise OverLimit(f"{count} fields are over the limit of {MAX_FIELDS}")
