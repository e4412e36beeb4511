"""The errors that feedrate raises on purpose. Each message names the cause and the remedy."""


class FeedrateError(Exception):
    """The request cannot be carried out as given. The command line exits with 2."""


class UsageError(FeedrateError):
    """An option, a setting or a source is wrong."""


class DataError(FeedrateError):
    """An input is missing, empty, unreadable or damaged."""


class CaseSkippedError(FeedrateError):
    """This machine lacks something that one case needs. The other cases go on."""


class CaseFailedError(Exception):
    """One case has failed for a known reason, which needs no traceback."""


class MissingExtraError(FeedrateError):
    """An optional dependency is not installed."""

    @classmethod
    def needs(cls, package: str, extra: str) -> "MissingExtraError":
        return cls(f"{package} is not installed. Install it with: pip install 'feedrate[{extra}]'")
