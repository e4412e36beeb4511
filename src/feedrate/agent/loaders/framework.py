"""The protocol for a framework's arrays and its random generator, whichever loader gives them."""

from __future__ import annotations

import functools
import importlib
import math
import sys
from collections.abc import Callable
from typing import Any

from .libraries import ARRAYS

# Of a device's free memory. The step's own need may grow.
DEVICE_SHARE = 0.25


class Framework:
    """A framework overrides what it has."""

    def is_asynchronous(self, value: Any) -> bool:
        """Whether a value can be handed over before it has been computed."""
        return False

    def wait(self, value: Any) -> None:
        raise NotImplementedError

    def catch_up(self) -> bool:
        """Wait until the device has done all that it was given. False if none is in use."""
        return False

    def room_bytes(self, value: Any) -> float:
        """How much more can safely be kept where this value is. Infinite for the host's memory."""
        return 0.0 if self.is_asynchronous(value) else math.inf

    def size_bytes(self, value: Any) -> int | None:
        """The size of a value whose `nbytes` is missing or misleading."""
        return None

    def as_plain(self, value: Any) -> Any:
        """A value in a form that the record check can read, where it cannot as it is."""
        return value

    def seed(self, seed: int) -> None:
        """Seed the global generator."""

    def reseed(self, seed: int | None = None) -> None:
        """Give a forked process that random state, or the fresh one of a new interpreter."""

    def note_randomness(self) -> Callable[[], object]:
        """A function that puts the global generator back as it is now."""
        return tuple


def framework_of(value: Any) -> Framework | None:
    kind: type = type(value)
    return _framework_of_type(kind)


def loaded_frameworks() -> list[Framework]:
    return [_framework(package) for package in ARRAYS if sys.modules.get(package)]


def packages_of(kind: type) -> list[str]:
    """Those that define a class and its bases."""
    return [str(base.__module__).partition(".")[0] for base in kind.__mro__]


@functools.cache
def _framework_of_type(kind: type) -> Framework | None:
    return next((_framework(each) for each in packages_of(kind) if each in ARRAYS), None)


def _framework(package: str) -> Framework:
    framework: Framework = importlib.import_module(ARRAYS[package], __package__).FRAMEWORK
    return framework
