"""Divide the kernel's totals among the stages and lines at which the probe found each thread."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from ..profile import Place
from .stage import DELIVER, WRAPPING, Stage
from .state import CONSUMER
from .tally import Tally

Row = defaultdict[str, float]

# Threads' CPU clocks are also read at each sample. They blur stages that last under a sample's
# gap, so they count for this little: enough to place a thread that was never seen running.
_CLOCK_WEIGHT = 0.01
# Samples that stand for much less than a thread's time off a core have missed something else.
_MOST_STRETCH = 1.25
_NOTABLE_SHARE = 0.01
_PARTS = ("cpu", "core", "gil", "blocked")

_UNSEEN = "none of it is the user's Python code"
_ITERATOR = Stage("iterator", "read", WRAPPING, opaque=_UNSEEN)
_OTHER = Stage("other work", "other", WRAPPING, opaque=_UNSEEN)
LIBRARIES = Stage(
    "library threads", "other", WRAPPING, opaque="a library's own threads have no Python stack"
)


def rows(table: dict[Any, dict[str, float]], kind: str) -> dict[Any, Row]:
    """A tally's rows of one kind, by the rest of their keys. A missing figure reads as zero."""
    return {key[1:]: defaultdict(float, row) for key, row in table.items() if key[0] == kind}


def row(table: dict[Any, dict[str, float]], *key: Any) -> Row:
    return defaultdict(float, table.get(key, {}))


def place_of(group: str) -> Place:
    if group.startswith("worker/"):
        return "processes"
    return "consumer" if group == CONSUMER else "threads"


def seconds_of(figures: Row) -> float:
    return sum(figures[name] for name in _PARTS)


def _no_figures() -> Row:
    return defaultdict(float)


@dataclass
class Gathered:
    """One stage's seconds and faults per record, and its samples."""

    total: Row = field(default_factory=_no_figures)
    lines: defaultdict[str, Row] = field(default_factory=lambda: defaultdict(_no_figures))
    functions: dict[str, str] = field(default_factory=dict)
    # Its seconds in each group of threads.
    groups: Row = field(default_factory=_no_figures)


class Shares:
    def __init__(self, tally: Tally, workers: int) -> None:
        self.stages: defaultdict[Stage, Gathered] = defaultdict(Gathered)
        self.waits_for_unseen = False
        self._tally = tally
        self._records = row(tally.sums, "window")["records"]
        self._batches = row(tally.sums, "batches")
        sites = rows(tally.sums, "site")
        # A wait on a queue is another stage's cost, unless no one was seen to fill the queue.
        self._helped = workers > 0 or any(key[0] != CONSUMER and key[1] for key in sites)
        if self._records:
            self._gather(sites)

    def _gather(self, sites: dict[Any, Row]) -> None:
        for (group, found, where, function), site in sites.items():
            stage = Stage(*found) if found else _ITERATOR if group == CONSUMER else _OTHER
            shares = self._divide(site, group, stage)
            if stage is _ITERATOR and any(key[1] == DELIVER for key in sites):
                stage = DELIVER
            self._book(stage, group, shares, where, function)
        for (group,), used in rows(self._tally.sums, "libraries").items():
            self._book(LIBRARIES, group, {"cpu": used["cpu"], "core": used["core"]})
        for found, group in rows(self._tally.highs, "runs"):
            if found[0]:
                self.stages[Stage(*found)].groups[group] += 0

    def _divide(self, site: Row, group: str, stage: Stage) -> dict[str, float]:
        totals = row(self._tally.sums, "group", group)

        def share(name: str) -> float:
            whole = totals[name] + _CLOCK_WEIGHT * totals["spent"]
            return (site[name] + _CLOCK_WEIGHT * site["spent"]) / whole if whole else 0.0

        cpu = totals["cpu"] if self._tally.facts.get("cpu_clocks") else totals["run"]
        # While the sampler has the GIL, a thread that has no core is already counted as waiting.
        paused = totals["paused"] * cpu / (cpu + totals["core"]) if cpu else 0.0
        off = max(0.0, totals["seconds"] - cpu - totals["core"] - paused)
        sampled = totals["gil"] + totals["blocked"] + totals["waiting"]
        scale = min(off / sampled, _MOST_STRETCH) if sampled else 0.0
        blocked = 0.0 if stage is _OTHER else site["blocked"]
        if site["waiting"] and not self._helped and group == CONSUMER:
            blocked += site["waiting"]
            self.waits_for_unseen |= site["waiting"] > _NOTABLE_SHARE * totals["seconds"]
        counts = ("run", "held", "page_faults", "user_ticks", "system_ticks")
        return {name: site[name] for name in counts} | {
            "cpu": cpu * share("run"),
            "core": totals["core"] * share("ready"),
            "gil": site["gil"] * scale,
            "blocked": blocked * scale,
        }

    def _book(
        self,
        stage: Stage,
        group: str,
        shares: dict[str, float],
        where: str = "",
        function: str = "",
    ) -> None:
        scale = self._worker_scale() if place_of(group) == "processes" else 1.0
        gathered = self.stages[stage]
        # A comprehension or a lambda shares its line with the function that holds it.
        if where and "<" in gathered.functions.get(where, "<"):
            gathered.functions[where] = function
        for name, figure in shares.items():
            if name in (*_PARTS, "page_faults"):
                figure *= scale / self._records
            gathered.total[name] += figure
            gathered.groups[group] += figure if name in _PARTS else 0.0
            if where:
                gathered.lines[where][name] += figure

    def _worker_scale(self) -> float:
        """Workers run ahead of the consumer, and notice a window late."""
        batches = self._batches
        if batches["made"] and batches["received"] and batches["seconds_in_window"]:
            made = batches["made"] * batches["seconds_in_window"] / batches["seconds"]
            return batches["received"] / made
        workers = row(self._tally.sums, "workers")
        return 1 + workers["missed"] / workers["watched"] if workers["watched"] else 1.0
