"""Name and order the stages that the probe found, and describe each one's cost."""

from __future__ import annotations

from collections import Counter
from typing import Any, cast

from ..profile import LineCost, Role, StageCost
from .shares import LIBRARIES, Gathered, Row, Shares, place_of, row, rows, seconds_of
from .stage import COLLATING, SAMPLING, TRANSFORMING, Stage
from .tally import Tally

_MOST_LINES = 8
_SMALLEST_LINE_SHARE = 0.01
_FEWEST_TICKS = 5
# A share of fewer than about four samples says nothing.
_LEAST_SAMPLED_SECONDS = 0.004
_FEWEST_CALLS_PER_ITEM = 0.1
# Of the whole cost. Below this, a stage that only does book-keeping is left out.
_NOISE_SHARE = 0.01


class StageCosts:
    def __init__(self, tally: Tally, shares: Shares, workers: int) -> None:
        self._tally = tally
        self._workers = workers
        self._exact = bool(tally.facts.get("kernel"))
        self._records = row(tally.sums, "window")["records"]
        self._items = row(tally.sums, "window")["items"]
        self._batches = row(tally.sums, "batches")
        self._stages = shares.stages

    def costs(self) -> list[StageCost]:
        whole = sum(seconds_of(each.total) for each in self._stages.values())
        kept = [
            stage
            for stage, each in self._stages.items()
            if seconds_of(each.total) > _NOISE_SHARE * whole or self._is_worth_listing(stage)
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

    def _is_worth_listing(self, stage: Stage) -> bool:
        """A cheap stage is, unless it is book-keeping, a chain around others, or ran only once."""
        if stage.role == "other" or stage.opaque:
            return False
        if TRANSFORMING <= stage.rank < COLLATING:
            link = stage.name.partition(" ")[0] + "["
            return not any(other.name.startswith(link) for other in self._stages)
        per_item = (self._calls(stage)[0] or 0.0) * self._records / self._items
        return stage.role == "shuffle" or per_item > _FEWEST_CALLS_PER_ITEM

    def _order(self, stage: Stage) -> tuple[Any, ...]:
        earliness = row(self._tally.highs, "stage", stage).get("earliness", -float("inf"))
        place = place_of(self._group(stage))
        outside = stage.rank != SAMPLING, place != "processes"
        return *outside, stage.rank, place == "consumer", -earliness, stage.name

    def _group(self, stage: Stage) -> str:
        groups = self._stages[stage].groups
        return max(groups, key=groups.__getitem__)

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
        known = self._exact and stage is not LIBRARIES
        return StageCost(
            name=name,
            role=self._role(stage, is_first),
            where=lines[0].where if lines else None,
            made_at=stage.made_at,
            runs_in=place,
            parallelism=threads * (max(self._workers, 1) if place == "processes" else 1),
            cpu_seconds=total["cpu"],
            system_seconds=(
                total["cpu"] * total["system_ticks"] / ticks if ticks >= _FEWEST_TICKS else None
            ),
            core_wait_seconds=total["core"] if self._exact else None,
            gil_wait_seconds=total["gil"] if known else None,
            blocked_seconds=total["blocked"],
            gil_share=self._gil_share(total),
            calls_per_record=calls,
            output_bytes_per_record=output_bytes,
            page_faults_per_record=total["page_faults"] if known else None,
            lines=lines,
            opaque=stage.opaque,
        )

    def _lines(self, gathered: Gathered) -> list[LineCost]:
        whole = seconds_of(gathered.total)
        ranked = sorted(gathered.lines.items(), key=lambda pair: -seconds_of(pair[1]))
        return [
            LineCost(
                where=where,
                function=gathered.functions[where],
                share=seconds_of(line) / whole,
                blocked_share=line["blocked"] / seconds_of(line),
                gil_share=self._gil_share(line),
            )
            for where, line in ranked[:_MOST_LINES]
            if seconds_of(line) > _SMALLEST_LINE_SHARE * whole
        ]

    def _gil_share(self, figures: Row) -> float | None:
        enough = self._exact and figures["run"] >= _LEAST_SAMPLED_SECONDS
        return figures["held"] / figures["run"] if enough else None
