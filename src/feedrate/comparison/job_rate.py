"""A job's training records over the wall clock, and the stretch of a run over which to take that.

Nothing is left out of the clock, so an edit gains nothing by moving time from the step to a
loader, a restart or a validation. The stretch runs between like points, so that it holds its due
of each.
"""

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from feedrate.timing.timeline import Floats

# A stretch of epochs begins this far into one, so that it holds as many restarts if they vary.
PHASE_SHARE = 0.25
# Of a run within one epoch.
WARMUP_SHARE = 0.25
# A run goes on until the longest pause that its side has shown would be this share of it.
PAUSE_SHARE = 0.02
# A pause that came this often has shown its period.
USUAL_PAUSES = 3
# The lengths that are tried for a whole number of cycles, and so the longest cycle that is sure.
MOST_CYCLE_ITEMS = 512
# With fewer, a stretch cannot be slid along the run.
FEWEST_TIMED_ITEMS = 4


class Reach(IntEnum):
    """What a stretch holds."""

    PART_OF_AN_EPOCH = 0
    FIRST_EPOCH = 1
    LATER_EPOCHS = 2


@dataclass(frozen=True, kw_only=True)
class Arrivals:
    """The training items of all ranks, in the order in which they came."""

    # Since the first, on the wall clock.
    seconds: Floats
    # A running total.
    records: Floats
    ranks: int = 1
    # The item by which every rank has done its first step, which may compile.
    began: int = 1
    # Those that workers may have made during start-up.
    buffered_items: int = 0
    # None until an epoch has ended.
    epoch_records: int | None = None

    @property
    def fewest_items(self) -> int:
        """Enough for a buffer to run out, and for workers to deliver in several clumps."""
        return max(3 * self.buffered_items, 16 * self.ranks)

    @property
    def total_records(self) -> float:
        return float(self.records[-1])

    def settled(self, items: int) -> int:
        """The item at which start-up is over, in a run of so many."""
        return max(self.began, min(self.buffered_items, items // 3))

    def seconds_for(self, records: float) -> float:
        """At the run's rate so far."""
        return float(self.seconds[-1]) * records / self.total_records

    def records_for(self, reach: Reach, epoch_records: int) -> float:
        """How many a run needs for a stretch of that reach."""
        settled_records = float(self.records[self.settled(len(self.records))])
        return max(settled_records, (reach - 1 + PHASE_SHARE) * epoch_records) + epoch_records


@dataclass(frozen=True, kw_only=True)
class Rate:
    """Of one run."""

    records_per_second: float
    # The items at the stretch's two ends.
    first: int
    last: int
    # How far a pause that came too seldom to show its period could move the rate, as a share.
    edge_share: float = 0.0


@dataclass(frozen=True)
class Stretch:
    """In records, so that each run of a side does the same work."""

    start_records: float
    records: float
    # Where it is a whole number of epochs.
    epoch_records: int | None = None

    @property
    def end_records(self) -> float:
        return self.start_records + self.records

    def is_within(self, run: Arrivals) -> bool:
        first = self._first(run)
        return first < len(run.records) and run.records[first] + self.records <= run.total_records

    def rate(self, run: Arrivals) -> Rate | None:
        """Over what there is of it. None if that is too little."""
        if (first := self._first(run)) >= len(run.records):
            return None
        records = min(self.records, run.total_records - run.records[first])
        records -= records % (self.epoch_records or 1)
        last = int(np.searchsorted(run.records, run.records[first] + records))
        if last - first < (1 if self.epoch_records else FEWEST_TIMED_ITEMS):
            return None
        seconds, totals = run.seconds[first : last + 1], run.records[first : last + 1]
        if self.epoch_records:
            rate = float(np.ptp(totals) / np.ptp(seconds))
            return Rate(records_per_second=rate, first=first, last=last)
        gaps = np.sort(np.diff(seconds))
        return Rate(
            records_per_second=_over_whole_cycles(seconds, totals),
            first=first,
            last=last,
            edge_share=float((gaps[-1] - gaps[-USUAL_PAUSES]) / gaps.sum()),
        )

    def _first(self, run: Arrivals) -> int:
        return max(int(np.searchsorted(run.records, self.start_records)), run.began)


def stretch_of(
    run: Arrivals, reach: Reach, epoch_records: int | None, seconds: float
) -> Stretch | None:
    """One of about so many seconds, if it can be that short, and wholly within this run.

    Later runs then read nothing that this one has not, and so all meet the same caches.
    """
    if reach is Reach.PART_OF_AN_EPOCH:
        return _within_an_epoch(run, seconds)
    if not epoch_records:
        return None
    latest_records = min(run.records_for(reach, epoch_records), run.total_records) - epoch_records
    first = int(np.searchsorted(run.records, latest_records, side="right")) - 1
    if first < run.settled(len(run.records)) or run.records[first] < (reach - 1) * epoch_records:
        return None
    start_records = float(run.records[first])
    epochs = math.ceil(seconds / run.seconds_for(epoch_records))
    epochs = max(epochs, math.ceil(run.records[: run.fewest_items][-1] / 2 / epoch_records))
    epochs = min(epochs, int((run.total_records - start_records) // epoch_records))
    return Stretch(start_records, epochs * epoch_records, epoch_records)


def _within_an_epoch(run: Arrivals, seconds: float) -> Stretch | None:
    most_items = int(np.searchsorted(run.records, run.epoch_records or math.inf, side="right"))
    gaps = np.diff(run.seconds[run.settled(most_items) : most_items])
    if len(gaps) < FEWEST_TIMED_ITEMS:
        return None
    seconds = max(seconds, float(gaps.max() - np.median(gaps)) / PAUSE_SHARE)
    items = math.ceil(seconds / gaps.mean() / (1 - WARMUP_SHARE))
    items = min(max(items, run.began + run.fewest_items), most_items)
    first = max(run.settled(items), int(WARMUP_SHARE * items) - 1)
    return Stretch(float(run.records[first]), float(run.records[items - 1] - run.records[first]))


def _over_whole_cycles(seconds: Floats, records: Floats) -> float:
    """Workers deliver in clumps, and a loop may accumulate or validate every so many steps.

    So many items as make whole cycles take the same time wherever they begin.
    """

    def spans(totals: Floats, items: int) -> Floats:
        return totals[items:] - totals[:-items]

    lengths = range(len(seconds) // 2, 3 * len(seconds) // 4 + 1)[-MOST_CYCLE_ITEMS:]
    items = min(lengths, key=lambda each: float(spans(seconds, each).std(ddof=1)) / each)
    return float(spans(records, items).sum() / spans(seconds, items).sum())
