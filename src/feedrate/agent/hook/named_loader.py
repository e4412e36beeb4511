"""The loader that `--loader` names."""

from __future__ import annotations


def is_named(lines: tuple[str, ...]) -> bool:
    """Whether the user has named the loader that these lines made."""
    return False
