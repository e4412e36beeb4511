"""The random generators that a loader can draw from, and who has been seen to."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from ..record_check import generators
from .reach import Slot

# A loader's threads have filled their buffers once they have not drawn for this long. They may be
# waiting for storage, and so use no CPU time that would tell.
QUIET_SECONDS = 0.15
MOST_FILLING_SECONDS = 10.0
_GLOBAL = {"random": "_inst", "numpy.random.mtrand": "_rand", "torch": "default_generator"}


def global_generators() -> dict[str, Any]:
    """By their libraries, those of the ones that are loaded."""
    found = {home: getattr(sys.modules.get(home), name, None) for home, name in _GLOBAL.items()}
    return {home.removesuffix(".mtrand"): each for home, each in found.items() if each is not None}


class Draws:
    """Each generator is known by a key. A counter that a copy would advance is kept like one."""

    def __init__(
        self, objects: Iterable[Any], with_globals: bool = True, counters: Iterable[Slot] = ()
    ) -> None:
        self._generators = {id(each): each for each in objects if generators.is_one(each)}
        self._names = {
            key: f"the loader's {type(each).__name__}" for key, each in self._generators.items()
        }
        for home, found in global_generators().items() if with_globals else ():
            self._generators[id(found)] = found
            self._names[id(found)] = f"{home}'s global generator"
        self._counters = {id(slot): slot for slot in counters}
        self.by_copies: set[int] = set()
        self.by_step: set[int] = set()
        self._since_rest: Callable[[], set[int]] | None = None

    def names(self, keys: Iterable[int]) -> set[str]:
        return {self._names[key] for key in keys if key in self._names}

    def state(self, key: int) -> Any:
        counter = self._counters.get(key)
        return counter.value if counter else generators.state_of(self._generators[key])

    def watch(self) -> Callable[[], set[int]]:
        """A function that gives those which have been drawn from since."""
        then = {key: self.state(key) for key in (*self._generators, *self._counters)}
        return lambda: {key for key, state in then.items() if self.state(key) != state}

    def await_rest(self) -> None:
        """Until the job's own threads draw no more, so that it is known whose any draw is."""
        deadline = time.monotonic() + MOST_FILLING_SECONDS
        while not self._since_rest or (self._since_rest() and time.monotonic() < deadline):
            self._since_rest = self.watch()
            time.sleep(QUIET_SECONDS if self._generators else 0)

    def keep(self) -> dict[int, Callable[[], object]]:
        """For each, a function that puts it back as it is now."""
        kept = {key: generators.note_state(each) for key, each in self._generators.items()}
        return kept | {key: partial(slot.set, slot.value) for key, slot in self._counters.items()}
