"""Split the time of a loop over one loader into waits and steps."""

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

    def __init__(self) -> None:
        self.loops: weakref.WeakSet[Loop] = weakref.WeakSet()


class Loop:
    """A step lasts from an item's arrival until the next is asked for.

    The last step of an epoch has no such end, and the wait for the first item is a start or a
    restart. So both stay out of the steady totals.
    """

    def __init__(self, ring: Ring, lane: Lane) -> None:
        self.ring = ring
        self.all_items = self.items = self.epochs = 0
        self.seconds = 0.0
        self.first_item_seconds: float | None = None
        self.epoch_records: int | None = None
        self._lane = lane
        self._all_records = self._records = self._restarts = self._whole_steps = 0
        self._pass_items = self._pass_records = 0
        self._waited = self._restart_seconds = self._opening_seconds = self._whole_seconds = 0.0
        self._arrived_at = self._left_at = 0.0
        # The two latest times at which it was used. An opening counts as both.
        self._used_at = self._used_before = -math.inf

    def open(self, began: float, ended: float) -> None:
        self._close_pass(self._pass_items > PEEK_ITEMS)
        self._opening_seconds += ended - began
        self._used_at = began
        self._use(began, ended)

    def end(self, asked: float, ended: float) -> None:
        """The time that it took to say so, as in joining workers, goes to the restart."""
        self._close_pass(self._pass_items > 0)
        self._opening_seconds += ended - asked
        self._use(asked, ended)

    def deliver(self, asked: float, arrived: float, records: int) -> None:
        wait, step = arrived - asked, -1.0
        if self._pass_items:
            step = self._step(asked)
            self.seconds += step + wait
            self.items += 1
            self._records += records
            self._waited += wait
        else:
            wait, self._opening_seconds = wait + self._opening_seconds, 0.0
            if self.first_item_seconds is None:
                self.first_item_seconds = wait
            elif self.epochs or self._restarts or self.all_items > PEEK_ITEMS:
                self._restarts += 1
                self._restart_seconds += wait
        self.all_items += 1
        self._all_records += records
        self._pass_items += 1
        self._pass_records += records
        self._arrived_at = arrived
        self._use(asked, arrived)
        self.ring.write(
            self.seconds, self.items, self._records, self._waited, self.epochs, wait, step,
            arrived, self.all_items, self._all_records, self._restarts, self._restart_seconds,
        )  # fmt: skip

    def begin_step(self, now: float) -> None:
        """What the hook has done since the item arrived is no part of the step."""
        self._arrived_at = now

    def _close_pass(self, was_epoch: bool) -> None:
        if was_epoch:
            self.epochs += 1
            self.epoch_records = self._pass_records
        self._pass_items = self._pass_records = 0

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
