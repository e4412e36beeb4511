"""Why some bytes cannot be read: they are damaged, of a kind that is not read, or past a limit.

A decoder raises one of these without knowing where its bytes lie. The caller does, and turns it
into the user's error. A failure of the storage is none of them, so nothing here can catch one.
"""

from typing import ClassVar, TypeVar

from feedrate.agent.errors import DamageError, DataError, LimitError, UnsupportedError

OWN_LOADER = "To measure it with a loader of your own, name that as file.py:name."

F = TypeVar("F", bound="Fault")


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
