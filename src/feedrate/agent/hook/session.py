"""The loaders of this process, and the folder that they report to."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import functools
import json
import os
import time
import traceback
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

from .. import scratch
from ..experiment import orders
from ..experiment.taps import Steering, Tap, Taps
from ..patches import replaced
from ..timeline.ring import Ring
from ..timeline.watched_loop import Lane, Loop
from ..user_code import origin_lines, users_lines
from . import named_loader, record_log
from .side_table import SideTable
from .watched_loader import Subject, Watched
from .windows import SHARED, Stages

FOLDER_VARIABLE = "FEEDRATE_WATCH"
# Files in that folder, which say that the hook has run and that it has failed.
HOOKED, FAULT = "hooked", "fault"
# The reader puts this one there if it wants the stages' spans, for a trace.
TRACED = "traced"
FAULT_WORDS = "The hook failed, and left a loader unwatched from then on: "
# Past this many, a new loader is counted with an earlier one from its line, or not at all.
MOST_LOADERS = 32
_STARTUP = os.path.join(os.path.dirname(__file__), "startup")


def put_hook_on_path(variables: MutableMapping[str, str]) -> None:
    """Every Python process that is started with these variables then loads the agent."""
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, [_STARTUP, variables.get("PYTHONPATH")]))


class Session:
    def __init__(self, folder: str | None) -> None:
        """Without a folder, each loader is read in this process, by whoever asked for it."""
        self.folder = folder
        self.lane = Lane()
        self._is_retired = False
        self.by_iterator: SideTable[Watched] = SideTable()
        self._by_pipeline: SideTable[Watched] = SideTable()
        self._by_key: dict[tuple[Any, ...], Watched] = {}
        self.taps: Taps | None = None
        if folder and os.path.exists(os.path.join(folder, orders.SOCKET)):
            self.taps = Taps(self, _experiment)
        elif folder:
            SHARED.install(keeps_spans=os.path.exists(os.path.join(folder, TRACED)))
        os.register_at_fork(after_in_child=self._forget)
        atexit.register(self._last_words)

    def watched_for(self, pipeline: Any, describe: Callable[[], Subject]) -> Watched | None:
        """One that is made anew for each epoch is one loader. Two that live at once are two."""
        if self.folder is None:
            loop = Loop(Ring.create(None), self.lane)
            return Watched(_new_name(), describe(), users_lines(), loop, None)
        if self._is_retired:
            return None
        watched = self._by_pipeline.get(pipeline)
        if watched is None:
            subject = describe()
            watched = self._free_or_new(subject, subject.lines or users_lines())
            if watched is None:
                return None
            with contextlib.suppress(TypeError):  # a list takes no weak reference
                self._by_pipeline.put(pipeline, watched)
        return watched if watched.is_on or (self.taps and self.taps.must_see(watched)) else None

    def not_observed(self, kind: str, reason: str, pipeline: Any = None) -> None:
        lines = origin_lines(pipeline) or users_lines()
        if watched := self._entry((lines, reason), Subject(kind), lines):
            watched.not_observed(reason)

    def harmless(self, watched: Watched | None, action: Callable[..., Any], *arguments: Any) -> Any:
        """The action's result, or None after a fault."""
        try:
            return action(*arguments)
        except Exception:
            self.fault(watched)
            return None

    def fault(self, watched: Watched | None = None) -> None:
        """Give up on a loader, and say why. The script goes on."""
        text = FAULT_WORDS + traceback.format_exc().strip().splitlines()[-1]
        with contextlib.suppress(Exception):
            if watched:
                watched.fault = text
                watched.stop()
        with contextlib.suppress(Exception):
            if self.folder:
                _write(os.path.join(self.folder, FAULT), text)

    def retire(self) -> None:
        """In a fork of the job, whose loaders are copies."""
        self._is_retired = True
        # A spawned worker needs the agent to read such a copy, whatever the script has set.
        put_hook_on_path(os.environ)
        scratch.use_scratch(self.folder or "")

    @contextlib.contextmanager
    def ignoring_loaders(self) -> Iterator[None]:
        """While the job waits, and copies run in its process."""
        with replaced(self, "_is_retired", True):
            yield

    def _free_or_new(self, subject: Subject, lines: tuple[str, ...]) -> Watched | None:
        taken = [e for e in self._by_pipeline.values() if not (self.taps and self.taps.holds(e))]
        for slot in range(MOST_LOADERS):
            watched = self._entry((lines, subject.trait, slot), subject, lines)
            if watched is None:
                break
            if watched not in taken:
                return watched
        return next((each for key, each in self._by_key.items() if key[0] == lines), None)

    def _entry(
        self, key: tuple[Any, ...], subject: Subject, lines: tuple[str, ...]
    ) -> Watched | None:
        if key not in self._by_key and len(self._by_key) < MOST_LOADERS and not self._is_retired:
            name = _new_name()
            stem = os.path.join(self.folder or "", name)
            loop = Loop(Ring.create(f"{stem}.ring"), self.lane)
            # The profiler would slow the steps that are to be compared.
            if self.taps or record_log.is_compared(self.folder or ""):
                subject = dataclasses.replace(subject, stages=Stages)
            publish = functools.partial(_publish, stem)
            watched = self._by_key[key] = Watched(name, subject, lines, loop, publish)
            watched.facts["is_named"] = named_loader.is_named(lines)
            watched.on_item = record_log.writer(self.folder or "", name)
        return self._by_key.get(key)

    def _forget(self) -> None:
        """A forked child must not write to its parent's rings."""
        for watched in self._by_key.values():
            watched.is_on = False
        self._by_key = {}
        self._by_pipeline.clear()
        self.by_iterator.clear()
        self.lane.loops.clear()
        self.lane.last = None

    def _last_words(self) -> None:
        for watched in list(self._by_key.values()):
            with contextlib.suppress(Exception):
                if watched.is_on:
                    watched.stages.pause()
                    watched.refresh(is_last=True)
        SHARED.close()


def _experiment(taps: Taps, first: Tap) -> Steering:
    """Imported only now, since most of the processes below a command never get that far."""
    from ..experiment.order_loop import Experiment

    return Experiment(taps, first)


def _new_name() -> str:
    return f"{os.getpid()}-{time.monotonic_ns()}"


def _publish(stem: str, facts: dict[str, Any]) -> None:
    _write(f"{stem}.json", json.dumps(facts))


def _write(path: str, text: str) -> None:
    partial = f"{path}.{os.getpid()}.partial"
    with open(partial, "w", encoding="utf-8", errors="backslashreplace") as file:
        file.write(text)
    os.replace(partial, path)
