"""`--allocator`, which is the setting `allocator` with its values checked beforehand."""

from collections.abc import Sequence

from feedrate.commands.values import SweptSettings, one_of, words
from feedrate.errors import UsageError
from feedrate.executors import allocators
from feedrate.model.case import ALLOCATORS


def known(name: object) -> str:
    return one_of("allocator", name, ALLOCATORS)


def chosen(given: str | Sequence[str] | None) -> list[str]:
    """The names, also from a text with commas. Those that are absent are skipped when run."""
    names = list(map(known, words(given)))
    reasons = [allocators.why_absent(name) for name in names]
    if names and all(reasons):
        raise UsageError("\n".join(dict.fromkeys(filter(None, reasons))))
    return names


def among_settings(
    given: str | Sequence[str] | None, settings: SweptSettings | None, is_local: bool
) -> SweptSettings:
    """Whether a cluster's nodes have an allocator is for them to say."""
    names, settings = list(map(known, words(given))), settings or {}
    if names and "allocator" in settings:
        raise UsageError("--allocator and --set allocator=... do the same. Give one of them.")
    wanted = names or words(settings.get("allocator"))
    # Any other value may be meant for the user's own function.
    if is_local and set(wanted) <= set(ALLOCATORS):
        chosen(wanted)
    return {**settings, "allocator": names} if names else settings
