"""`feedrate.watch`."""

import contextlib
import os
import sys
import time
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

import msgspec

from feedrate.commands import outputs, runs
from feedrate.commands.watch_run import run_of
from feedrate.errors import FeedrateError, UsageError
from feedrate.experiments.following import Meters
from feedrate.experiments.track import Facts, Track
from feedrate.model.redact import redact_run
from feedrate.model.run import Run
from feedrate.probe.watching import for_iterables, ring
from feedrate.probe.watching.loop import PEEK_ITEMS
from feedrate.report import text, text_watch

T = TypeVar("T")
READ_SECONDS = 0.25
SUMMARY_SECONDS = 30.0


def watch(
    iterable: Iterable[T],
    *,
    output: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    force: bool = False,
) -> "WatchedIterable[T]":
    """Wrap a loader to see how long a loop waits for it. Its items are passed on untouched.

        for batch in feedrate.watch(loader):
            train(batch)

    Unless `quiet`, a report goes to standard error after the first pass, and once more when the
    wrapper is dropped if there were others. The wrapper's `run` holds all passes so far, and is
    saved to `output` after each.
    """
    if not isinstance(iterable, Iterable) and not hasattr(type(iterable), "__getitem__"):
        raise UsageError(f"feedrate.watch takes an iterable, not {type(iterable).__name__}.")
    output, _ = outputs.checked((), output, None, force)
    kind = WatchedIterator if isinstance(iterable, Iterator) else WatchedIterable
    return kind(iterable, output, quiet)


class WatchedIterable(Generic[T]):
    """Has the loader's own length and attributes."""

    def __init__(
        self, iterable: Iterable[T], output: str | os.PathLike[str] | None, quiet: bool
    ) -> None:
        self._iterable = iterable
        # Under `feedrate watch`, the hook's copy of the package does the watching, and reports.
        hooks = [each.feedrate_load for each in sys.meta_path if hasattr(each, "feedrate_load")]
        module = hooks[0]("for_iterables") if hooks else for_iterables
        watched, self._begin = module.watch(iterable)
        self._record = _Record(watched, output, quiet or bool(hooks))
        weakref.finalize(self, self._record.finish, not hooks)

    @property
    def run(self) -> Run:
        return self._record.run()

    def __iter__(self) -> Iterator[T]:
        return _Pass(self._begin(), self._record, self)

    def __len__(self) -> int:
        return len(self._iterable)  # type: ignore[arg-type]

    def __bool__(self) -> bool:
        return bool(self._iterable)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._iterable, name)


class WatchedIterator(WatchedIterable[T]):
    _items: Iterator[T] | None = None

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        if self._items is None:
            self._items = _Pass(self._begin(), self._record, None)
        return next(self._items)


class _Pass(Generic[T]):
    """Not a generator, which an error would end. A loop may skip a bad record and go on."""

    def __init__(self, items: Iterator[T], record: "_Record", kept_alive: object) -> None:
        self._items = items
        self._record = record
        self._kept_alive = kept_alive
        # A pass that is left by `break` ends when it is dropped.
        self._end = weakref.finalize(self, record.end_pass)

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        try:
            item = next(self._items)
        except StopIteration:
            self._end()
            raise
        self._record.read_if_due()
        return item


class _Record:
    def __init__(self, watched: Any, output: str | os.PathLike[str] | None, quiet: bool) -> None:
        self._watched = watched
        self._output = output
        self._quiet = quiet
        self._pid = os.getpid()
        self._started = runs.now()
        self._meters = Meters()
        self._meters.add(self._pid)
        self._tracks = [Track("", watched.loop.ring, self._facts())] if watched else []
        self._unread = self._passed_items = self._reported_items = 0
        self._read_due = 0.0
        self._summary_due = time.perf_counter() + SUMMARY_SECONDS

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
                print(text_watch.summary(self.run()), file=sys.stderr)

    def end_pass(self) -> None:
        """A look at the data, as in `next(iter(loader))`, is not the first pass."""
        items = self._watched.loop.all_items if self._watched else 0
        is_a_look, self._passed_items = items - self._passed_items <= PEEK_ITEMS, items
        self._report(aloud=not (self._reported_items or is_a_look))

    def finish(self, is_own: bool) -> None:
        self._report(aloud=True)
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

    def _facts(self) -> Facts:
        return msgspec.convert(self._watched.facts, Facts)


@contextlib.contextmanager
def _reporting() -> Iterator[None]:
    """A failure to report must not end the training."""
    try:
        yield
    except Exception as error:
        cause = error if isinstance(error, FeedrateError) else f"could not report: {error!r}"
        with contextlib.suppress(OSError, ValueError):
            print(f"feedrate: {cause}", file=sys.stderr)
