"""Record the user's own loop over one loader, in the points that a trial's loop would give."""

from __future__ import annotations

import math
import threading
import weakref

from .ring import Ring

# A pass that is left after so few items was a look at the data, as in `next(iter(loader))`.
PEEK_ITEMS = 2


class Lane(threading.local):
    """What one thread has been doing."""

    # Within a loader. Any other loader that runs there is one of its stages.
    inside = False
    last: Loop | None = None
    last_at = 0.0
    # Of a notebook: the one in which the latest pass began.
    cell: object = None

    def __init__(self) -> None:
        self.loops: weakref.WeakSet[Loop] = weakref.WeakSet()


class Loop:
    """A step lasts from an item's arrival until the next is asked for, be there one or not.

    The clock stands still between an epoch's last step and the next `iter`, and during any loop
    over another loader. An epoch's last step counts for no more than its longest other one, since
    a checkpoint or a validation may come before the loader is asked whether it has more.
    """

    def __init__(self, ring: Ring, lane: Lane) -> None:
        self.ring = ring
        self.all_items = self.epochs = 0
        # The items that followed a step, and the time of those steps and waits.
        self.items, self.seconds = 0, 0.0
        self.dropping_seconds = 0.0
        self.first_item_seconds: float | None = None
        self.epoch_records: int | None = None
        self._lane = lane
        self._records = self._whole_steps = self._pass_items = self._pass_records = 0
        self._clock = self._waited = self._opened = self._whole_seconds = self._pass_stepped = 0.0
        self._longest_step = self._longest_turn = 0.0
        self._stepped = self._overlap = self._opened_overlap = self._aside = 0.0
        # What the next pass's first item has been waited for before it is asked for.
        self._opening_seconds = 0.0
        self._arrived_at = self._left_at = 0.0
        # The two latest times at which it was used. An opening counts as both.
        self._used_at = self._used_before = -math.inf

    @property
    def is_opening(self) -> bool:
        """Whether the next item is the first of a pass."""
        return not self._pass_items

    @property
    def waited_seconds(self) -> float:
        return self._waited

    @property
    def closing_seconds(self) -> float:
        """What it took to say that the latest pass had ended, if no item has come since."""
        return self._opening_seconds

    def open(self, began: float, ended: float, cell: object = None) -> None:
        lane = self._lane
        if cell is not lane.cell and lane.last_at:  # the session has waited for its user
            self.set_aside(lane.last_at, began)
            lane.last = None
        lane.cell = cell
        self._end_turn(began, may_be_last=True)
        if self._pass_items > 1:
            # That pass was broken off, so the end of its last step was not seen.
            usual = self._pass_stepped / (self._pass_items - 1)
            step = min(usual, max(began - self._arrived_at, 0.0))
            if self._pass_items > PEEK_ITEMS:
                self._end_epoch(step)
            else:
                self._clock += step
        self._begin_pass()
        self._opening_seconds += ended - began
        self._used_at = began
        self._use(began, ended)

    def end(self, asked: float, ended: float) -> None:
        """The time that it took to say so, as in joining workers, goes to the restart."""
        self._end_turn(asked, may_be_last=True)
        if self._pass_items:
            step = self._step(asked)
            self._end_epoch(min(step, self._longest_step) if self._pass_items > 1 else step)
        self._begin_pass()
        self._opening_seconds += ended - asked
        self._use(asked, ended)

    def close(self, seconds: float) -> None:
        """Dropping an iterator has taken so long, which goes to the next restart."""
        self._opening_seconds += seconds
        self.dropping_seconds += seconds

    def deliver(self, asked: float, arrived: float, records: int) -> None:
        self._end_turn(asked, False)
        wait = arrived - asked
        self.all_items += 1
        self._records += records
        if self._pass_items:
            step = self._step(asked)
            self.items += 1
            self.seconds += step + wait
            self._pass_stepped += step
            if step > self._longest_step:
                self._longest_step = step
            self._clock += step + wait
            self._waited += wait
            self.ring.marks.write(*self._row(arrived, step, wait=wait))
        else:
            self._deliver_first(arrived, wait + self._opening_seconds)
        self._pass_items += 1
        self._pass_records += records
        self._arrived_at = arrived
        self._use(asked, arrived)

    def begin_step(self, now: float) -> None:
        """What the hook has done since the item arrived is no part of the step."""
        self._arrived_at = now

    def set_aside(self, began: float, ended: float) -> None:
        """Time between two passes that is not the job's, such as that of a report."""
        self._aside += max(ended - began, 0.0)
        self._lane.last_at = ended

    def overlap(self, seconds: float, is_opening: bool) -> None:
        """The device has been found to have worked for so much of an earlier wait."""
        if is_opening:
            self._opened_overlap += seconds
        else:
            self._overlap += seconds

    def _end_turn(self, now: float, may_be_last: bool) -> None:
        """The thread's time since the latest item, from whichever loader, is that loader's."""
        last = self._lane.last
        if last is None or not last._pass_items or now < last._arrived_at:
            return
        seconds = now - last._arrived_at
        if seconds > last._longest_turn:
            if may_be_last and last._pass_items > 1:
                seconds = last._longest_turn
            last._longest_turn = seconds
        last._stepped += seconds

    def _begin_pass(self) -> None:
        self._pass_items = self._pass_records = 0
        self._pass_stepped = self._longest_step = self._longest_turn = 0.0

    def _deliver_first(self, arrived: float, wait: float) -> None:
        if self.first_item_seconds is None:
            self.first_item_seconds = wait
        self._opening_seconds = 0.0
        self._clock += wait
        self._waited += wait
        self._opened += wait
        row = self._row(arrived, step=-1.0, opening=wait)
        self.ring.marks.write(*row)
        self.ring.boundaries.write(*row)

    def _end_epoch(self, step: float) -> None:
        self._clock += step
        self.epochs += 1
        self.epoch_records = self._pass_records
        self.ring.boundaries.write(*self._row(self._arrived_at + step, step))

    def _row(
        self, at: float, step: float, wait: float = 0.0, opening: float = 0.0
    ) -> tuple[float, ...]:
        return (
            self._clock, self.all_items, self._records, self._waited, self.epochs, wait,
            at, step, opening, self.all_items - self.items, self._opened,
            self._stepped, self._overlap, self._opened_overlap, self._aside,
        )  # fmt: skip

    def _step(self, asked: float) -> float:
        """Without any loop over another loader that ran inside it, such as a validation.

        One item from another loader, as under `zip`, is a part of the step.
        """
        lane, step = self._lane, max(asked - self._arrived_at, 0.0)
        if lane.last is self or not any(
            other._used_before > self._arrived_at for other in lane.loops
        ):
            self._whole_steps += 1
            self._whole_seconds += step
            return step
        # What is left may still hold the other loop's last step, and whatever was done about it.
        rest = max(step - (lane.last_at - self._left_at), 0.0)
        return min(rest, self._whole_seconds / self._whole_steps) if self._whole_steps else rest

    def _use(self, began: float, ended: float) -> None:
        lane = self._lane
        if lane.last is not self:
            if lane.last is not None:
                lane.last._left_at = began
            lane.last = self
            lane.loops.add(self)
        lane.last_at = ended
        self._used_before, self._used_at = self._used_at, began
