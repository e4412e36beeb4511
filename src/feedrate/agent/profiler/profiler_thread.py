"""The profiler's own thread in a process, which runs the windows and hands on what they show.

A worker's thread follows the consumer's through a `Mailbox`, and reports to it there.
"""

from __future__ import annotations

import _thread
import contextlib
import fcntl
import json
import mmap
import os
import shutil
import struct
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any

from ..scratch import scratch
from .kernel import Accounts, kernel
from .sampler import Sampler
from .state import CONSUMER, COUNTING, OFF, STATE, TIMING
from .tally import Tallies

# How soon a worker notices the end of a window. Looking this often costs a busy one 0.5% of a core.
_POLL_SECONDS = 0.02
_GIVING_WAY_SECONDS = 1e-3
# What a worker loses if it is killed.
_REPORT_SECONDS = 0.25
# Longer than a window's last sample, unless a call keeps the GIL or the machine stalls.
PATIENCE_SECONDS = 2.0
# The mode, and when it was set.
_SWITCH = struct.Struct("dq")


class ProfilerThread:
    def __init__(self) -> None:
        self.tallies = Tallies()
        self.process_name = CONSUMER if STATE.worker_of is None else f"worker {os.getpid()}"
        self.native_id = 0
        self.window_began = self._born = time.perf_counter()
        self.accounts: Accounts | None = None
        self.sampler: Sampler | None = None
        # Held by whoever touches the tallies.
        self._lock = threading.RLock()
        self._askers: list[int] = []
        # The sampler sleeps with that lock, and on this one, which an asker releases to wake it.
        self._doorbell = _thread.allocate_lock()
        self._doorbell.acquire()
        self._wake = threading.Event()
        self._mode = OFF
        self._report_due = 0.0
        self._ending = False

    def start(self) -> None:
        self._follow()
        # Not a `threading.Thread`, which the user's code could list, count or wait for.
        _thread.start_new_thread(self._run, ())

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        self._askers.append(1)
        try:
            if threading.get_native_id() != self.native_id:
                self._ring()
            with self._lock:
                yield
        finally:
            self._askers.pop()

    def switch(self, mode: int) -> None:
        """In the consumer. The window has begun or ended when this returns."""
        STATE.mode = OFF if self._mode == TIMING else STATE.mode
        with self.locked():
            STATE.mode = mode
            self._follow()
        self._wake.set()

    def end(self) -> None:
        self._ending = True
        self._wake.set()
        self._ring()
        if self._lock.acquire(timeout=PATIENCE_SECONDS):
            try:
                self._follow()
            finally:
                self._lock.release()

    def drain(self) -> None:
        with self.locked():
            while STATE.notes:
                loader, method, key, value = STATE.notes.popleft()
                getattr(self.tallies[loader], method)(key, value)
            if STATE.worker_of is None and STATE.mailbox:
                for report in STATE.mailbox.receive():
                    for loader, raw in report:
                        self.tallies[loader].merge(raw)

    def _ring(self) -> None:
        with contextlib.suppress(RuntimeError):  # someone else has
            self._doorbell.release()

    def _run(self) -> None:
        self.native_id = threading.get_native_id()
        try:
            if linux := kernel():
                linux.be_punctual()
            while not self._ending:
                self._turn()
        except Exception as error:
            STATE.note(STATE.worker_of, "fact", "fault", f"{type(error).__name__}: {error}")
            with contextlib.suppress(Exception):
                self.end()

    def _turn(self) -> None:
        if STATE.mode == OFF and STATE.worker_of is None:
            self._wake.wait()
            self._wake.clear()
        elif STATE.mode != TIMING and not self._slept_until_a_window():
            self._wake.wait(_POLL_SECONDS)
            self._wake.clear()
        while self._askers:  # the lock is not fair, and this thread would get it back first
            time.sleep(_GIVING_WAY_SECONDS)
        with self._lock:
            if STATE.worker_of is not None:
                self._follow()
            if self.sampler and STATE.mode == TIMING:
                self.sampler.sample(self._doorbell)
            if self._mode != OFF and time.perf_counter() > self._report_due:
                self._report()

    def _slept_until_a_window(self) -> bool:
        if STATE.mode != OFF:
            return False
        STATE.mailbox.await_window()
        return bool(STATE.mailbox.get()[0] != OFF)

    def _follow(self) -> None:
        mode, since = STATE.mode, time.perf_counter()
        if STATE.worker_of is not None:
            mode, since = STATE.mailbox.get()
        mode = STATE.mode = OFF if self._ending else mode
        if mode == self._mode:
            return
        if self._mode != OFF:
            self._close_window()
        if STATE.worker_of is not None:
            STATE.mailbox.mark(busy=mode != OFF)
        self._mode, self.window_began = mode, time.perf_counter()
        self._report_due = self.window_began + _REPORT_SECONDS
        if mode == TIMING:
            for member in list(STATE.members.values()):
                member.track = None
            self.accounts = Accounts(self.tallies, since_birth=since < self._born)
            self.sampler = Sampler(self.tallies)
            if STATE.worker_of is not None and since > self._born:
                missed = {"missed": self.window_began - since}
                self.tallies[STATE.worker_of].add(("workers",), missed)

    def _close_window(self) -> None:
        now = time.perf_counter()
        if self.sampler:
            sys.setswitchinterval(self.sampler.usual_interval)
            for member in list(STATE.members.values()):
                if member.track:
                    self.sampler.mark(member.track, None, now)
            if STATE.worker_of is None:
                self.tallies[None].add(("window",), {"seconds": now - self.window_began})
            elif (began := STATE.task_began) is not None:
                unfinished = {"seconds_in_window": now - max(began, self.window_began)}
                self.tallies[STATE.worker_of].add(("batches",), unfinished)
        self._report()
        self.accounts = self.sampler = None

    def _report(self) -> None:
        self._report_due = time.perf_counter() + _REPORT_SECONDS
        if self.accounts:
            self.accounts.settle()
        if self._mode == COUNTING:
            for member in list(STATE.members.values()):
                if member.tracer:
                    member.tracer.report()
        self.drain()
        if STATE.worker_of is not None:
            started = {"seconds": STATE.ready_at - STATE.asked_at}
            self.tallies[STATE.worker_of].most(("start", STATE.asked_at), started)
            report = [(loader, tally.export()) for loader, tally in self.tallies.items()]
            self.tallies.clear()
            for member in list(STATE.members.values()):
                if member.track:
                    member.track.ran_at = None
            STATE.mailbox.send(report)


class Mailbox:
    """A private folder through which a consumer switches its workers, and they report to it."""

    def __init__(self, folder: str | None = None) -> None:
        """Makes a folder, or opens the consumer's."""
        self.folder = folder or tempfile.mkdtemp(prefix="feedrate-profiler-", dir=scratch())
        path = os.path.join(self.folder, "switch")
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        weakref.finalize(self, os.close, self._file).atexit = False
        if folder is None:
            # Written out, since a store to a sparse file on a full disk would kill the process.
            os.write(self._file, bytes(_SWITCH.size))
        self._switch = mmap.mmap(self._file, _SWITCH.size)
        self._sent = 0

    def set(self, mode: int, now: float) -> None:
        """The file is locked between windows, so that the workers can sleep on its lock."""
        if mode == OFF:
            self._lock(fcntl.LOCK_EX | fcntl.LOCK_NB)
        self._switch[:] = _SWITCH.pack(now, mode)
        if mode != OFF:
            self._lock(fcntl.LOCK_UN)

    def await_window(self) -> None:
        """In a worker. It may also return with no window open, as where files have no locks."""
        self._lock(fcntl.LOCK_SH)
        self._lock(fcntl.LOCK_UN)

    def _lock(self, how: int) -> None:
        with contextlib.suppress(OSError):
            fcntl.flock(self._file, how)

    def get(self) -> tuple[int, float]:
        since, mode = _SWITCH.unpack(self._switch[:])
        return mode, since

    def send(self, report: Any) -> None:
        self._sent += 1
        path = os.path.join(self.folder, f"{os.getpid()}-{self._sent}")
        with contextlib.suppress(OSError):  # the consumer has gone
            with open(path, "w", encoding="utf-8") as file:
                file.write(json.dumps(report))
            os.rename(path, f"{path}.json")

    def receive(self) -> Iterator[Any]:
        for name in os.listdir(self.folder):
            if name.endswith(".json"):
                path = os.path.join(self.folder, name)
                with open(path, encoding="utf-8") as file:
                    text = file.read()
                os.remove(path)
                yield json.loads(text)

    def mark(self, busy: bool) -> None:
        """Say whether this worker is in a window, and so has more to report."""
        path = os.path.join(self.folder, f"{os.getpid()}.busy")
        with contextlib.suppress(OSError):
            if busy:
                os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
            else:
                os.remove(path)

    def is_awaited(self) -> bool:
        """Whether a worker that is still alive has yet to report on a window."""
        for name in os.listdir(self.folder):
            if name.endswith(".busy"):
                if _is_alive(int(name.partition(".")[0])):
                    return True
                with contextlib.suppress(OSError):
                    os.remove(os.path.join(self.folder, name))
        return False

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
