"""One loader under watch: its timing, its stages, and the facts that go with them."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from time import perf_counter, sleep
from typing import Any

from .. import surroundings
from ..items.counts import Batching, as_function, choose_count
from ..items.sizes import rough_size_bytes
from ..loaders.loader import Loader
from ..profile import Tunable
from ..settings import Settings
from ..timeline.device_clock import DeviceClock
from ..timeline.ring import ASKED_AT, ENOUGH, LAST_ITEM, PAUSE
from ..timeline.watched_loop import PEEK_ITEMS, Loop
from .windows import SampledStages, Stages

# The facts are written anew after a tenth of the time so far, within these limits.
SOONEST_SECONDS = 0.25
LATEST_SECONDS = 10.0
# The facts name the first so many passes that did not train: one an epoch, for most jobs.
MOST_EVALUATING_PASSES = 512
# An evaluation's stages are worth sampling once its waits alone could make the job input-bound.
NOTABLE_SHARE = 0.05
# A script may look at so many first batches, as for a plot. With more, they feed its steps.
MOST_PEEKS = 8
# Long enough for a supervisor on a loaded machine to see that no file is open, and to act on it.
PAUSE_SECONDS = 1.0


@dataclass(frozen=True)
class Subject:
    """What is known of a loader when the script first reads it."""

    kind: str
    batching: Batching | None = None
    settings: Settings = field(default_factory=dict)
    stages: type[Stages] = Stages
    # The user's lines that made it, if those were noted.
    lines: tuple[str, ...] = ()
    # Tells apart loaders that one line makes in turn.
    trait: Any = None
    tunables: list[Tunable] = field(default_factory=list)

    @classmethod
    def of(cls, loader: Loader, pipeline: Any) -> Subject:
        stages = loader.watched_stages() or SampledStages
        return cls(
            loader.kind,
            loader.batching(pipeline),
            loader.watched_settings(pipeline),
            stages,
            *loader.origin(pipeline),
            loader.watched_tunables(pipeline),
        )


class Watched:
    def __init__(
        self,
        name: str,
        subject: Subject,
        lines: tuple[str, ...],
        loop: Loop,
        publish: Callable[[dict[str, Any]], None] | None,
    ) -> None:
        self.name = name
        self.subject = subject
        self.loop = loop
        self.stages = subject.stages(name)
        self.is_on = True
        self.fault: str | None = None
        # Given each item and its records, as it is counted.
        self.on_item: Callable[[Any, int], None] | None = None
        self._head = loop.ring.head
        self._publish = publish
        self._published: dict[str, Any] = {}
        self._count: Callable[[Any], int] | None = None
        self._began = perf_counter()
        self._due = 0.0
        self._refreshed_items = 0
        # The wait for the latest fetch, if it has given neither an item nor the pass's end.
        self._unanswered_seconds = 0.0
        self._opened = self._is_minor = False
        # The passes in a row that were left after one item. Beyond a few, each is a step's fetch,
        # and the next item's wait includes what dropping and opening its iterators has taken.
        self._peeks = 0
        self._renewal_seconds: float | None = None
        self._dropped_seconds = 0.0
        self._has_one_item = False
        self._device = DeviceClock(loop)
        # Until a step is seen to train: autograd's counter, and its count when the step began.
        self._count_nodes: Callable[[], int] | None = None
        self._nodes: int | None = None
        # The fields of the reader's `Facts`.
        self.facts: dict[str, Any] = {"kind": subject.kind, "lines": lines, "pid": os.getpid()}
        self.facts.update(settings=subject.settings, began_at=self._began)
        self.facts["tunables"] = list(map(asdict, subject.tunables))

    def begin(self, pipeline: Any) -> float:
        self.stages.pause()
        self.stages.begin(pipeline)
        if self._device.is_on:
            self._device.asked()
        began = self._head[ASKED_AT] = perf_counter()
        return began

    def opened(self, began: float) -> None:
        self._head[ASKED_AT] = 0.0
        self._peeks = self._peeks + 1 if self._has_one_item else 0
        if self._peeks > MOST_PEEKS:
            self._renewal_seconds = self._end_opening(began) - began + self._dropped_seconds
            return
        self._has_one_item = False
        # That fetch ended the last pass, as tf.data's empty optional does.
        began_waiting, self._unanswered_seconds = began - self._unanswered_seconds, 0.0
        self.loop.open(began_waiting, self._end_opening(began), surroundings.running_cell())
        # What came between two passes was no step, unless each step makes a new iterator.
        if self.loop.items or self.loop.all_items <= PEEK_ITEMS:
            self._nodes = None
        self._opened = True
        if not self._due:
            self.refresh()

    def ask(self) -> float:
        if self._head[LAST_ITEM]:
            self._pause_or_exit()
        if self._count_nodes and self._nodes is not None and self._count_nodes() != self._nodes:
            self._note_training()
        self.stages.asked(self._is_minor)
        if self._device.is_on:
            self._device.asked()
        asked = self._head[ASKED_AT] = perf_counter()
        return self._after_a_peek(asked) if self._has_one_item else asked

    def count(self, item: Any) -> int:
        if self._count is None:
            batching = self.subject.batching
            if batching and batching.sizes == () and surroundings.is_keras_reading():
                batching = None  # Keras takes only batches, so a `map` has loaded them whole
            rule, count = choose_count(item, None, batching)
            self._count = as_function(count)
            self.facts["records_rule"], self._due = rule, 0.0
            with contextlib.suppress(Exception):
                self.facts["item_bytes"] = rough_size_bytes(item)
        records = self._count(item)
        if self.on_item:
            self.on_item(item, records)
        return records

    def deliver(self, asked: float, records: int) -> None:
        arrived = perf_counter()
        self._head[ASKED_AT] = self._unanswered_seconds = 0.0
        if self._device.is_on:
            self._device.arrived(arrived - asked, self.loop.is_opening)
        if self._opened:
            self._opened, self._has_one_item = False, True
            self._note_the_pass()
        self.loop.deliver(asked, arrived, records)
        self.stages.delivered(records, arrived)
        if arrived >= self._due:
            self.refresh()
        if self._count_nodes:
            self._nodes = self._count_nodes()
        self.loop.begin_step(perf_counter())

    def end(self, asked: float) -> None:
        self._head[ASKED_AT] = self._unanswered_seconds = 0.0
        self.loop.end(asked, self._end_opening(asked))
        self._nodes = None
        self.stages.pause()
        if asked >= self._due or self.loop.epochs == 1:
            self.refresh()

    def dropped(self, seconds: float) -> None:
        """Ending the workers of a pass that was left has taken so long."""
        self._dropped_seconds = seconds

    def idle(self) -> None:
        asked, self._head[ASKED_AT] = self._head[ASKED_AT], 0.0
        self._unanswered_seconds = asked and perf_counter() - asked

    def not_observed(self, reason: str) -> None:
        self.facts.update(unobserved=reason, evaluating=surroundings.is_evaluating())
        self.refresh()

    def refresh(self, is_last: bool = False) -> None:
        if self._head[ENOUGH]:
            self.stop()
            return
        now = perf_counter()
        # A device that the script starts after a loader's last item had no part in its steps.
        if self.loop.all_items > self._refreshed_items:
            self._refreshed_items = self.loop.all_items
            self.facts["device"] = surroundings.asynchronous_device()
            self._device.find_device()
        is_quick = self.loop.waited_seconds < NOTABLE_SHARE * (now - self._began)
        self._is_minor = self.facts.get("evaluating", False) and is_quick
        if is_last and self._publish and not surroundings.is_interactive():
            self.facts["ended_at"] = now - self.loop.closing_seconds - self._unanswered_seconds
        self.facts.update(
            is_device_timed=self._device.is_on,
            rank=surroundings.rank() if self.facts.get("rank") is None else self.facts["rank"],
            versions=surroundings.versions(),
            first_item_seconds=self.loop.first_item_seconds,
            epoch_records=self.loop.epoch_records,
            stages=self.stages.collect(is_last),
        )
        if self._publish and self.facts != self._published:
            self._published = dict(self.facts)
            self._publish(self._published)
        now = perf_counter()
        self._due = now + min(max((now - self._began) / 10, SOONEST_SECONDS), LATEST_SECONDS)

    def stop(self) -> None:
        self.is_on = False
        self.idle()
        self.stages.stop()

    def _after_a_peek(self, asked: float) -> float:
        """When the item was asked for, with the renewal of its iterator."""
        seconds, self._renewal_seconds, self._dropped_seconds = self._renewal_seconds, None, 0.0
        if seconds is not None:
            self.facts["is_renewed"] = True
            return asked - seconds
        if self._peeks > MOST_PEEKS:  # the last of those iterators is read on
            self.facts["is_renewed"] = False
            self.loop.open(asked, asked, surroundings.running_cell())
            self._opened = True
        self._has_one_item, self._peeks = False, 0
        return asked

    def _end_opening(self, began: float) -> float:
        now = perf_counter()
        if self._device.is_on:
            self._device.arrived(now - began, is_opening=True)
        return now

    def _note_training(self) -> None:
        self.facts["trained_at"] = perf_counter()
        self._count_nodes, self._due = None, 0.0

    def _pause_or_exit(self) -> None:
        """In any other thread, an exit would end only the thread, and look like the data's end."""
        is_main = threading.current_thread() is threading.main_thread()
        if self._head[LAST_ITEM] == PAUSE:
            self._head[LAST_ITEM] = 0
            sleep(PAUSE_SECONDS)
        elif is_main and self.loop.all_items >= self._head[LAST_ITEM]:
            raise SystemExit(0)

    def _note_the_pass(self) -> None:
        """A loader that has fed training once is a training loader, whatever else it feeds."""
        evaluating = surroundings.is_evaluating()
        passes = self.facts.get("evaluating_passes", ())
        if evaluating and len(passes) < MOST_EVALUATING_PASSES:
            self.facts["evaluating_passes"] = (*passes, self.loop.all_items - self.loop.items)
        if "trained_at" not in self.facts:
            self._count_nodes = None if evaluating else surroundings.autograd_counter()
            if not evaluating and surroundings.is_fitting():
                self._note_training()
        if self.loop.items:
            evaluating = evaluating and self.facts.get("evaluating", True)
        background = threading.current_thread() is not threading.main_thread()
        self._is_minor &= evaluating
        self.facts.update(
            evaluating=evaluating, background=background, thread=threading.get_ident()
        )
