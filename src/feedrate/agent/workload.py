"""What the timing loop runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from .items.meter import Meter
from .loaders.loader import Layout
from .settings import Settings


@dataclass(frozen=True)
class Workload:
    kind: str
    # Begins an epoch. Every item that it yields is one piece of work.
    start_epoch: Callable[[], Iterator[Any]]
    # Given the first item, says how to finish, count and size items like it.
    meter_for: Callable[[Any], Meter]
    layout: Layout = field(default_factory=Layout)
    restartable: bool = True
    # The user's own object with the case's settings applied, for tasks that look inside it.
    pipeline: Any = None
    # The settings that went to the user's function, which alone knows what they mean.
    passed: tuple[str, ...] = ()
    # What it found out while it was set up, for the result.
    facts: Settings = field(default_factory=dict)
    # The depth of each queue, read once a tick.
    gauges: Callable[[], dict[str, int]] = dict
    # Runs before each epoch, with the clock stopped.
    before_epoch: Callable[[], None] | None = None
    # Runs after each tick, given a tick's length. Returns the seconds to take off the clock.
    between_ticks: Callable[[float], float] | None = None
    # Runs after the last item has been timed, and raises if that item was wrong.
    verify: Callable[[], None] | None = None
    # Its own count, read before `verify`, whose page faults a count from outside would catch.
    faults_per_item: Callable[[], float | None] = lambda: None
