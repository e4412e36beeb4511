"""The errors that feedrate raises on purpose. Each message names the cause and the remedy."""

import traceback


class FeedrateError(Exception):
    """The request cannot be carried out as given. The command line exits with 2."""


class UsageError(FeedrateError):
    """An option, a setting or a source is wrong."""


class DataError(FeedrateError):
    """An input cannot be used: it is missing, empty or ambiguous, or one of the four below."""


class DamageError(DataError):
    """A file's bytes break the rules of its format."""


class UnsupportedError(DataError):
    """A file has a format, or uses a feature, that feedrate does not read. It may be sound."""


class LimitError(DataError):
    """A file asks for more than one of feedrate's bounds allows. It may be sound."""


class StorageError(DataError):
    """The disk, the network or the server did not hand over a file's bytes."""

    @classmethod
    def reading(cls, name: str, reason: object) -> "StorageError":
        return cls(
            f"Cannot read {name}: {reason}. This is an error of the storage, not of the data: "
            "check that it can be reached, and that you have access."
        )


class CaseSkippedError(FeedrateError):
    """This machine lacks something that one case needs. The other cases go on."""


class CaseFailedError(Exception):
    """One case has failed for a known reason, which needs no traceback."""


class MissingExtraError(FeedrateError):
    """An optional dependency is not installed."""

    @classmethod
    def needs(cls, package: str, extra: str) -> "MissingExtraError":
        return cls(f"{package} is not installed. Install it with: pip install 'feedrate[{extra}]'")


def last_line(error: BaseException) -> str:
    """Of its message, since a worker's error holds a whole traceback. Its notes come after that."""
    described = traceback.TracebackException(type(error), error, None)
    vars(described)["__notes__"] = None
    return "".join(described.format_exception_only()).strip().splitlines()[-1]
