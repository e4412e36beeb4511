"""Divide the kernel's totals among the stages and lines at which the probe found each thread."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, TypeAlias, cast

from feedrate.model.profile import LineCost, Place, Role, StageCost
from feedrate.probe.stage import COLLATING, DELIVER, SAMPLING, TRANSFORMING, WRAPPING, Stage
from feedrate.probe.state import CONSUMER
from feedrate.probe.tally import Tally

Row: TypeAlias = defaultdict[str, float]

_MOST_LINES = 8
_SMALLEST_LINE_SHARE = 0.01
# Threads' CPU clocks are also read at each sample. They blur stages that last under a sample's
# gap, so they count for this little: enough to place a thread that was never seen running.
_CLOCK_WEIGHT = 0.01
# Samples that stand for much less than a thread's time off a core have missed something else.
_MOST_STRETCH = 1.25
_FEWEST_TICKS = 5
# Of the whole cost. Below this, a stage that only does book-keeping is left out.
_NOISE_SHARE = 0.01
_PARTS = ("cpu", "core", "gil", "blocked")

_UNSEEN = "none of it is the user's Python code"
_ITERATOR = Stage("iterator", "read", WRAPPING, opaque=_UNSEEN)
_OTHER = Stage("other work", "other", WRAPPING, opaque=_UNSEEN)
_LIBRARIES = Stage(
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


@dataclass
class _Gathered:
    """Seconds and counts per record."""

    total: Counter[str] = field(default_factory=Counter)
    lines: defaultdict[tuple[str, str], Counter[str]] = field(
        default_factory=lambda: defaultdict(Counter)
    )
    groups: Counter[str] = field(default_factory=Counter)


class StageCosts:
    def __init__(self, tally: Tally, workers: int) -> None:
        self._tally = tally
        self._workers = workers
        self._exact = bool(tally.facts.get("kernel"))
        self._records = row(tally.sums, "window")["records"]
        self._batches = row(tally.sums, "batches")
        self._stages: defaultdict[Stage, _Gathered] = defaultdict(_Gathered)
        sites = rows(tally.sums, "site")
        # A wait on a queue is another stage's cost, unless no one was seen to fill the queue.
        self._helped = workers > 0 or any(key[0] != CONSUMER and key[1] for key in sites)
        self.waits_for_unseen = False
        if self._records:
            self._gather(sites)

    def costs(self) -> list[StageCost]:
        whole = sum(_seconds(each.total) for each in self._stages.values())
        kept = [
            stage
            for stage, each in self._stages.items()
            if _seconds(each.total) > _NOISE_SHARE * whole or self._is_worth_listing(stage)
        ]
        kept.sort(key=self._order)
        names, seen = Counter(stage.name for stage in kept), Counter[str]()
        first = next((stage for stage in kept if stage.role != "sample"), None)
        costs = []
        for stage in kept:
            name = f"{stage.name} #{seen[stage.name] + 1}" if names[stage.name] > 1 else stage.name
            seen[stage.name] += 1
            costs.append(self._cost(stage, name, is_first=stage is first))
        return costs

    def _gather(self, sites: dict[Any, Row]) -> None:
        for (group, found, where, function), site in sites.items():
            stage = Stage(*found) if found else _ITERATOR if group == CONSUMER else _OTHER
            shares = self._divide(site, group, stage)
            if stage is _ITERATOR and any(key[1] == DELIVER for key in sites):
                stage = DELIVER
            self._book(stage, group, shares, (where, function) if where else None)
        for (group,), used in rows(self._tally.sums, "libraries").items():
            self._book(_LIBRARIES, group, {"cpu": used["cpu"], "core": used["core"]}, None)
        for found, group in rows(self._tally.highs, "runs"):
            if found[0]:
                self._stages[Stage(*found)].groups[group] += 0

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
            self.waits_for_unseen |= site["waiting"] > _NOISE_SHARE * totals["seconds"]
        counts = ("run", "held", "page_faults", "user_ticks", "system_ticks")
        return {name: site[name] for name in counts} | {
            "cpu": cpu * share("run"),
            "core": totals["core"] * share("ready"),
            "gil": site["gil"] * scale,
            "blocked": blocked * scale,
        }

    def _book(self, stage: Stage, group: str, shares: dict[str, float], line: Any) -> None:
        per_record = self._worker_scale() if place_of(group) == "processes" else 1.0
        per_record /= self._records
        figures: Any = {
            name: figure * (per_record if name in (*_PARTS, "page_faults") else 1)
            for name, figure in shares.items()
        }
        gathered = self._stages[stage]
        gathered.total.update(figures)
        gathered.groups[group] += _seconds(Counter(figures))  # type: ignore[assignment]
        if line:
            gathered.lines[line].update(figures)

    def _worker_scale(self) -> float:
        """Workers run ahead of the consumer, and notice a window late."""
        batches = self._batches
        if batches["made"] and batches["received"] and batches["seconds_in_window"]:
            made = batches["made"] * batches["seconds_in_window"] / batches["seconds"]
            return batches["received"] / made
        workers = row(self._tally.sums, "workers")
        return 1 + workers["missed"] / workers["watched"] if workers["watched"] else 1.0

    def _is_worth_listing(self, stage: Stage) -> bool:
        """A cheap stage is, unless it is book-keeping, a chain around others, or ran only once."""
        if stage.role == "other" or stage.opaque:
            return False
        if TRANSFORMING <= stage.rank < COLLATING:
            link = stage.name.partition(" ")[0] + "["
            return not any(other.name.startswith(link) for other in self._stages)
        return stage.role == "shuffle" or self._calls(stage)[0] is not None

    def _order(self, stage: Stage) -> tuple[Any, ...]:
        earliness = row(self._tally.highs, "stage", stage).get("earliness", -float("inf"))
        place = place_of(self._group(stage))
        outside = stage.rank != SAMPLING, place != "processes"
        return *outside, stage.rank, place == "consumer", -earliness, stage.name

    def _group(self, stage: Stage) -> str:
        return self._stages[stage].groups.most_common(1)[0][0]

    def _calls(self, stage: Stage) -> tuple[float | None, float | None]:
        """Calls and output bytes per record, of the stage's busiest function."""
        counted = row(self._tally.sums, "census")["records"]
        batches = self._batches
        per_batch = (batches["received"] or batches["made"]) / self._records
        best: tuple[float | None, float | None] = None, None
        for (found, _), each in rows(self._tally.sums, "calls").items():
            if found != stage or row(self._tally.highs, "stage", stage)["uncounted"]:
                continue
            calls = each["in_window"] / counted if counted else 0.0
            if each["in_batches"]:
                calls = each["in_batches"] / batches["counted"] * per_batch
            if calls > (best[0] or 0.0):
                best = calls, calls * each["bytes"] / each["sized"] if each["sized"] else None
        if batches and stage.role in ("sample", "hand-over") and per_batch:
            return per_batch, None
        return best

    def _role(self, stage: Stage, is_first: bool) -> Role:
        seen = row(self._tally.highs, "stage", stage)
        if seen["buffer"] and stage.role not in ("buffer", "batch", "other"):
            return "shuffle"
        if stage.role:
            return cast(Role, stage.role)
        if seen["inputs"] > 1 and (self._calls(stage)[0] or 1) < 1:
            return "batch"
        return "read" if is_first else "transform"

    def _cost(self, stage: Stage, name: str, is_first: bool) -> StageCost:
        gathered, group = self._stages[stage], self._group(stage)
        total, place = gathered.total, place_of(group)
        lines = self._lines(gathered)
        calls, output_bytes = self._calls(stage)
        ticks = total["user_ticks"] + total["system_ticks"]
        threads = int(row(self._tally.highs, "group", group)["threads"] or 1)
        known = self._exact and stage is not _LIBRARIES
        return StageCost(
            name=name,
            role=self._role(stage, is_first),
            where=lines[0].where if lines else None,
            made_at=stage.made_at,
            runs_in=place,
            parallelism=threads * (max(self._workers, 1) if place == "processes" else 1),
            cpu_seconds=float(total["cpu"]),
            system_seconds=(
                total["cpu"] * total["system_ticks"] / ticks if ticks >= _FEWEST_TICKS else None
            ),
            core_wait_seconds=float(total["core"]) if self._exact else None,
            gil_wait_seconds=float(total["gil"]) if known else None,
            blocked_seconds=float(total["blocked"]),
            gil_share=self._gil_share(total),
            calls_per_record=calls,
            output_bytes_per_record=output_bytes,
            page_faults_per_record=float(total["page_faults"]) if known else None,
            lines=lines,
            opaque=stage.opaque,
        )

    def _lines(self, gathered: _Gathered) -> list[LineCost]:
        whole = _seconds(gathered.total)
        ranked = sorted(gathered.lines.items(), key=lambda pair: -_seconds(pair[1]))
        return [
            LineCost(
                where=where,
                function=function,
                share=_seconds(line) / whole,
                blocked_share=line["blocked"] / _seconds(line),
                gil_share=self._gil_share(line),
            )
            for (where, function), line in ranked[:_MOST_LINES]
            if _seconds(line) > _SMALLEST_LINE_SHARE * whole
        ]

    def _gil_share(self, figures: Counter[str]) -> float | None:
        return figures["held"] / figures["run"] if self._exact and figures["run"] else None


def _seconds(figures: Counter[str]) -> float:
    return float(sum(figures[name] for name in _PARTS))
