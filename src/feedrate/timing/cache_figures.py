"""A local dataset's two figures, from the page cache and from storage, out of one budget.

The leading one is the case's result. The other is measured after it, in a small part of the budget,
so that their trials never take turns. Each counts only if its trials' counters bear it out.
"""

import math
import time
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from feedrate.agent.case import Case
from feedrate.agent.timeline.marks import Length
from feedrate.model import figures
from feedrate.model.result import CacheFigure, Result
from feedrate.runners.runner import Runner
from feedrate.timing.caches import WARM_SHARE
from feedrate.timing.caveats import NOT_STEADY, SHORT_TRIALS, WIDE_SHARE
from feedrate.timing.goal import Goal
from feedrate.timing.observer import Observer
from feedrate.timing.repetition import Repetition
from feedrate.timing.trial_plan import PILOT_SHARE

if TYPE_CHECKING:
    from feedrate.datasets.page_cache import PageCache

# Shares of the budget: for the second figure, 4 s by default; and the most for reading the files
# into the cache beforehand, for writing fresh ones out, or for putting back what was dropped.
SECOND_SHARE = 0.2
CHORE_SHARE = 0.05
# Of the second figure's time, for reading in what its warm trials will read.
FILL_SHARE = 0.4
# Those trials stop this far into what was read in, since readers run ahead of what they deliver.
FILLED_SHARE = 0.8
# The second figure needs time for its trials to start this often, and to show in the counters.
FEWEST_STARTS = 3
LEAST_SECONDS = 0.3
# An interval whose ends differ by more says nothing of how storage compares with the cache.
WIDEST_FACTOR = 100

_FROM = {"cold": "from storage", "warm": "from the page cache"}
_TOO_LITTLE = "too little could be read into the cache to time it"
_TOO_SHORT = "the budget left too little time for it; give a longer --budget"


class CacheFigures:
    """Decides where a sweep's cases read from, and adds the second figure to a lone case."""

    def __init__(
        self,
        cache: "PageCache",
        cases: list[Case],
        goal: Goal,
        asked: str | None,
        observer: Observer,
    ) -> None:
        began = time.monotonic()
        self._cache, self._goal, self._observer = cache, goal, observer
        self._chore_seconds = CHORE_SHARE * goal.budget_seconds
        self._series: Repetition | None = None
        # Why there is no second figure, for as long as there is none.
        self._lacking = "the command ended first"
        # Whether its trials have to stop within the part of the data that was read in.
        self._is_cramped = False
        is_large = any(map(cache.exceeds_memory, cases))
        cached_share = 0.0 if is_large else cache.cached_share()
        self._was_warm = cached_share >= 0.5
        obstacle = cache.why_not_cold()
        self._has_second = len(cases) == 1 and not (asked or obstacle)
        if asked:
            self._lacking, self._is_cold = f"--cache {asked} gives only one", asked == "cold"
        else:
            if not self._has_second:
                self._lacking = obstacle or "a sweep or --limits times only one; choose by --cache"
            # Files that are not in the cache are not worth a long wait to get them there.
            is_cached = cached_share >= 1 - WARM_SHARE
            self._is_cold = is_large or not (
                obstacle or is_cached or cache.fill(cases, self._chore_seconds)
            )
            if self._is_cold:
                cache.settle(self._chore_seconds)
                cases = [cache.cold(case) for case in cases]
        self.cases = cases
        self._dropping = [case for case in cases if case.files and case.files.evicted]
        self._spent_seconds = time.monotonic() - began

    @property
    def kept_seconds(self) -> float:
        """Of the budget, what the leading figure's trials are to leave."""
        seconds = SECOND_SHARE * self._goal.budget_seconds
        if not self._has_second or seconds < LEAST_SECONDS:
            return 0.0
        return seconds + min(self._spent_seconds, 2 * self._chore_seconds)

    def run(self, lead: Result, spent_seconds: float, runner: Runner) -> None:
        """Measure the second figure, once the leading one has taken that much of the budget."""
        if not (self._has_second and lead.rate):
            return
        budget_seconds = self._goal.budget_seconds
        left_seconds = budget_seconds - spent_seconds - self._spent_seconds
        seconds = min(SECOND_SHARE * budget_seconds, left_seconds)
        start_seconds = (lead.setup_seconds or 0.0) + (lead.first_item_seconds or 0.0)
        if seconds < FEWEST_STARTS * start_seconds + LEAST_SECONDS:
            self._lacking = _TOO_SHORT
            return
        deadline = time.monotonic() + seconds
        planned = self._warm(lead, seconds) if self._is_cold else self._cold(lead, seconds)
        if planned is None:
            return
        case, length = planned
        seconds = max(deadline - time.monotonic(), LEAST_SECONDS)
        if length:
            length = replace(length, seconds=PILOT_SHARE * seconds)
        goal = replace(
            self._goal, budget_seconds=seconds, length=length, half_width_share=WIDE_SHARE
        )
        case = replace(case, name=f"{case.name} {_FROM[self._second]}")
        self._series = series = Repetition(case, goal, runner, self._observer)
        series.run_trial()
        # Where the first trial did not read from the right place, no later one will.
        while not series.done and series.result().cache == self._second:
            series.run_trial()

    def _cold(self, lead: Result, seconds: float) -> tuple[Case, Length | None] | None:
        assert lead.rate is not None
        epoch_seconds = (lead.epoch_records or math.inf) / lead.rate.value
        case = self._cache.cold(self.cases[0], reads_all=epoch_seconds < PILOT_SHARE * seconds)
        if not (case.files and case.files.evicted):
            self._lacking = (
                "this engine's shuffle hides which files it reads next; --cache cold drops them all"
            )
            return None
        self._cache.settle(self._chore_seconds)
        self._dropping = [case]
        return case, self._goal.length

    def _warm(self, lead: Result, seconds: float) -> tuple[Case, Length | None] | None:
        if lead.cache == "warm":
            return None
        case, length = self._cache.warm(self.cases[0]), self._goal.length
        filled_bytes = self._cache.fill_start(case, FILL_SHARE * seconds)
        if math.isinf(filled_bytes):
            return case, length
        items = 0.0
        if lead.disk_bytes_per_second and lead.items_per_second:
            items = FILLED_SHARE * filled_bytes * lead.items_per_second / lead.disk_bytes_per_second
        if length and length.items and length.items <= items:
            return case, length
        self._is_cramped, self._lacking = True, _TOO_LITTLE
        return (case, Length(items=int(items))) if items >= 2 else None

    def put_back(self) -> None:
        """Leave the cache as warm as it was found, as far as that is cheap."""
        if self._was_warm:
            for case in self._dropping:
                self._cache.refill(case, self._chore_seconds / len(self._dropping))

    @property
    def _second(self) -> Literal["cold", "warm"]:
        return "warm" if self._is_cold else "cold"

    def applied(self, results: list[Result]) -> list[Result]:
        return [self._with_figures(each) if each.rate else each for each in results]

    def _with_figures(self, lead: Result) -> Result:
        found = {"cold": _figure(lead, "cold"), "warm": _figure(lead, "warm")}
        if isinstance(found[self._second], str):
            found[self._second] = self._second_figure()
        if obstacle := self._cache.why_not_cold():
            found["cold"] = found["cold"] if lead.cache == "cold" else obstacle
        cold, warm = (each if isinstance(each, CacheFigure) else None for each in found.values())
        reasons = {state: why for state, why in found.items() if isinstance(why, str)}
        return replace(lead, cold=cold, warm=warm, unmeasured=lead.unmeasured | reasons)

    def _second_figure(self) -> CacheFigure | str:
        series = self._series
        if series is None or not (series.trial_count or series.failure):
            return self._lacking
        if series.failure:
            is_late = series.lacked_time or series.spent_seconds >= series.budget_seconds
            failure = series.failure.summary.partition(". ")[0].rstrip(".")
            return _TOO_SHORT if is_late else f"its trial failed: {failure}"
        result = series.result()
        if self._is_cramped and any(each.code == SHORT_TRIALS for each in result.warnings):
            return _TOO_LITTLE
        rate = result.rate
        if rate and rate.low and rate.high and rate.high > WIDEST_FACTOR * rate.low:
            return _TOO_SHORT
        return _figure(result, self._second)


def _figure(result: Result, state: Literal["cold", "warm"]) -> CacheFigure | str:
    """Its figure if it was measured to be in this state, and otherwise why there is none."""
    if result.rate is None or result.storage_share is None:
        return result.unmeasured.get("cache", "its trials gave no rate")
    if result.cache != state:
        seen = f"{figures.share(result.storage_share)} of the bytes came from storage"
        if state == "warm":
            return f"{seen}, as the files did not stay in the cache"
        return f"{seen}, though the files were dropped; another process may map or read them"
    return CacheFigure(
        rate=result.rate,
        steady=all(each.code != NOT_STEADY for each in result.warnings),
        storage_share=result.storage_share,
        disk_bytes_per_second=result.disk_bytes_per_second,
        stall_share=result.stall_share,
        trial_count=len(result.trials),
    )
