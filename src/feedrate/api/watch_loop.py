"""`feedrate.watch`: a wrapper that times a loader, and reports from inside the user's process."""

import contextlib
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import msgspec

from feedrate.agent.errors import FeedrateError, UsageError
from feedrate.agent.hook import entry
from feedrate.agent.loaders.proxies import original_of, proxy
from feedrate.agent.timeline import ring
from feedrate.agent.timeline.watched_loop import PEEK_ITEMS
from feedrate.api import outputs
from feedrate.diagnosis.job_diagnosis import run_of
from feedrate.jobs.follower import Meters
from feedrate.jobs.track import Facts, Track
from feedrate.model.run import Run, timestamp
from feedrate.model.secrets.redaction import redact_run
from feedrate.report import text
from feedrate.report.views.watch import summary

READ_SECONDS = 0.25
SUMMARY_SECONDS = 30.0

_ELSEWHERE = "Wrap what the training loop itself reads, or run the script under `feedrate watch`"
_UNREAD = (
    "no loop went through it. A trainer may have rebuilt it, as accelerate's `prepare` does, or "
    f"read it by index or in a graph. {_ELSEWHERE}"
)
_IN_THE_BACKGROUND = f"another thread reads it, whose waits are not the step's. {_ELSEWHERE}"


def watch(
    iterable: Iterable[Any],
    *,
    output: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    force: bool = False,
) -> Any:
    """Wrap a loader to see how long a loop waits for it. Its items are passed on untouched.

        for batch in feedrate.watch(loader):
            train(batch)

    Unless `quiet`, a report goes to standard error after the first pass, and once more when the
    wrapper is dropped if there were others. The wrapper's `run` holds all passes so far, and is
    saved to `output` after each. In all else the wrapper is the loader, also to `isinstance`.
    """
    if not isinstance(iterable, Iterable) and not hasattr(type(iterable), "__getitem__"):
        raise UsageError(f"feedrate.watch takes an iterable, not {type(iterable).__name__}.")
    output, _ = outputs.checked((), output, None, force)
    return _Watch(iterable, output, quiet).wrap(iterable)


class _Watch:
    """It reports when the last wrapper or pass that holds it is dropped."""

    def __init__(
        self, iterable: Iterable[Any], output: str | os.PathLike[str] | None, quiet: bool
    ) -> None:
        # Under `feedrate watch`, the hook's copy of the agent does the watching, and reports.
        is_own = not entry.is_hooked()
        watched, self.begin = entry.watch_iterable(iterable)
        self.record = _Record(watched, output, quiet or not is_own)
        self.iterable = iterable
        self._threads = {threading.get_ident(), threading.main_thread().ident}
        weakref.finalize(self, self.record.finish, is_own)

    def wrap(self, iterable: Any) -> Any:
        methods: dict[str, Any] = {"__iter__": partial(self.iterate, partial(iter, iterable))}
        if isinstance(iterable, Iterator):
            passes = _Passes(self, iterable)
            methods = {"__iter__": passes.iterate, **_fetches(iterable, passes.next)}
        return proxy(
            iterable,
            methods,
            properties={"run": self.record.run},
            rebuilt=partial(_follow, weakref.ref(self)),
        )

    def iterate(self, start: Callable[[], Iterator[Any]]) -> Any:
        if not self.can_time():
            return start()
        begun = _Pass(self, start)
        iterator = begun.iterator
        return proxy(iterator, {"__iter__": lambda: iterator, **_fetches(iterator, begun.next)})

    def can_time(self) -> bool:
        if threading.get_ident() not in self._threads:
            self.record.unobserved = _IN_THE_BACKGROUND
            return False
        return not entry.is_traced(self.iterable)


def _fetches(iterator: Any, timed_next: Callable[[], Any]) -> dict[str, Any]:
    return {"__next__": timed_next, **entry.other_fetches(iterator, timed_next)}


def _follow(reference: "weakref.ref[_Watch]", rebuilt: Any) -> Any:
    """Lightning adds its sampler by calling the loader's class again, with the same dataset."""
    found = reference()
    dataset = getattr(original_of(found.iterable), "dataset", None) if found else None
    is_same = dataset is not None and getattr(rebuilt, "dataset", None) is dataset
    return found.wrap(rebuilt) if found and is_same else rebuilt


class _Pass:
    """Not a generator, which an error would end. A loop may skip a bad record and go on."""

    def __init__(self, watching: _Watch, start: Callable[[], Iterator[Any]]) -> None:
        self._watch = watching
        self._cursor = watching.begin(start)
        self.iterator = self._cursor.iterator
        # A pass that is left by `break` ends when it is dropped.
        self._end = weakref.finalize(self, watching.record.end_pass)

    def next(self) -> Any:
        if not (self._end.alive and self._watch.can_time()):
            return next(self.iterator)
        try:
            item = next(self._cursor)
        except StopIteration:
            self._end()
            raise
        self._watch.record.read_if_due()
        return item


class _Passes:
    """Over an iterator. One that is reset after its end, as some readers are, has several."""

    def __init__(self, watching: _Watch, iterator: Iterator[Any]) -> None:
        self._watch, self._iterator = watching, iterator
        self._pass: _Pass | None = None

    def iterate(self) -> Any:
        found = iter(self._iterator)
        return found if found is self._iterator else self._watch.iterate(lambda: found)

    def next(self) -> Any:
        if self._pass is None:
            if not self._watch.can_time():
                return next(self._iterator)
            self._pass = _Pass(self._watch, lambda: self._iterator)
        try:
            return self._pass.next()
        except StopIteration:
            self._pass = None
            raise


class _Record:
    def __init__(self, watched: Any, output: str | os.PathLike[str] | None, quiet: bool) -> None:
        # Why there would be no figure, as far as is known.
        self.unobserved = _UNREAD
        self._watched = watched
        self._output = output
        self._quiet = quiet
        self._pid = os.getpid()
        # Not by `invocation`, which would import all that runs trials into the user's process.
        self._started = timestamp()
        self._meters = Meters()
        self._meters.add(self._pid)
        self._unread = self._passed_items = self._reported_items = 0
        self._read_due = 0.0
        self._summary_due = time.perf_counter() + SUMMARY_SECONDS
        self._tracks = [Track("", watched.loop.ring, self._facts())] if watched else []

    def run(self) -> Run:
        for track in self._tracks:
            if self._watched.is_on:
                self._watched.refresh(is_last=True)
            track.facts = self._facts()
            track.read()
        notes = [self._watched.fault] if self._watched and self._watched.fault else []
        run = run_of(["feedrate", "watch"], self._started, self._tracks, self._meters.usage, notes)
        return redact_run(run, os.environ)

    def read_if_due(self) -> None:
        self._unread += 1
        now = time.perf_counter()
        if now < self._read_due and self._unread < ring.ROWS // 2:
            return
        self._unread, self._read_due = 0, now + READ_SECONDS
        with _reporting():
            for track in self._tracks:
                track.read()
            self._meters.read_if_due()
            if now >= self._summary_due and not self._quiet:
                self._summary_due = now + SUMMARY_SECONDS
                print(summary(self.run()), file=sys.stderr)

    def end_pass(self) -> None:
        """A look at the data, as in `next(iter(loader))`, is not the first pass."""
        items = self._watched.loop.all_items if self._watched else 0
        is_a_look, self._passed_items = items - self._passed_items <= PEEK_ITEMS, items
        if not is_a_look:
            began = time.perf_counter()
            self._report(aloud=not self._reported_items)
            self._watched.loop.set_aside(began, time.perf_counter())

    def finish(self, is_own: bool) -> None:
        self._report(aloud=not self._saw_nothing())
        if self._saw_nothing() and not self._quiet and os.getpid() == self._pid:
            with _reporting():
                print(f"feedrate.watch saw nothing: {self.unobserved}.", file=sys.stderr)
        if self._watched and is_own:
            self._watched.stop()

    def _report(self, aloud: bool) -> None:
        items = self._watched.loop.all_items if self._watched else 0
        aloud = aloud and not self._quiet and items > self._reported_items
        if os.getpid() != self._pid or sys.is_finalizing() or not (aloud or self._output):
            return
        with _reporting():
            run = self.run()
            if aloud:
                self._reported_items = items
                text.draw(run, sys.stderr)
            if self._output is not None:
                outputs.save(run, self._output)

    def _saw_nothing(self) -> bool:
        """A trainer may look at the first items, to learn their shapes."""
        loop = self._watched.loop if self._watched and not self._watched.fault else None
        return bool(loop and loop.all_items <= PEEK_ITEMS and not loop.epochs)

    def _facts(self) -> Facts:
        why = {"unobserved": self.unobserved} if self._saw_nothing() else {}
        return msgspec.convert(self._watched.facts | why, Facts)


@contextlib.contextmanager
def _reporting() -> Iterator[None]:
    """A failure to report must not end the training."""
    try:
        yield
    except Exception as error:
        cause = error if isinstance(error, FeedrateError) else f"could not report: {error!r}"
        with contextlib.suppress(OSError, ValueError):
            print(f"feedrate: {cause}", file=sys.stderr)
