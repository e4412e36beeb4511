"""`--allocator`, which is the setting `allocator` with its values checked beforehand."""

from collections.abc import Sequence

from feedrate.commands.values import SweptSettings
from feedrate.errors import UsageError
from feedrate.executors import allocators
from feedrate.model.case import ALLOCATORS


def known(name: object) -> str:
    if name not in ALLOCATORS:
        raise UsageError(f"allocator takes {', '.join(ALLOCATORS)}, not {name!r}.")
    return str(name)


def chosen(given: str | Sequence[str]) -> list[str]:
    """The names, also from a text with commas. Those that are absent are skipped when run."""
    texts = [given] if isinstance(given, str) else given
    words = (word.strip() for text in texts for word in str(text).split(","))
    names = list(dict.fromkeys(map(known, words)))
    reasons = [allocators.why_absent(name) for name in names]
    if names and all(reasons):
        raise UsageError("\n".join(dict.fromkeys(filter(None, reasons))))
    return names


def among_settings(given: str | Sequence[str], settings: SweptSettings | None) -> SweptSettings:
    names, settings = chosen(given), settings or {}
    if names and "allocator" in settings:
        raise UsageError("--allocator and --set allocator=... do the same. Give one of them.")
    return {**settings, "allocator": names} if names else settings
