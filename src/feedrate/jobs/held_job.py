"""A job whose local ranks all wait at one step, and carry out the same orders from there."""

import contextlib
import math
import socket
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import psutil

from feedrate.agent.channel import Channel, readable
from feedrate.agent.errors import UsageError
from feedrate.agent.experiment import orders
from feedrate.agent.experiment.orders import Order, Reply
from feedrate.jobs.copy_runner import CopyRunner
from feedrate.jobs.job_end import NOTICE_SECONDS
from feedrate.jobs.track import Track
from feedrate.jobs.watched_job import WatchedJob
from feedrate.runners.fork_server_link import ServerLostError
from feedrate.runners.processes import ProcessTree, all_end, end_all, is_alive
from feedrate.runners.supervisor import end_with_folder

R = TypeVar("R", bound=Reply)

POLL_SECONDS = 0.1
# Once one rank has answered, another may still be saving a checkpoint. The first then waits, as it
# would have anyway, for less than its own patience.
STRAGGLER_SECONDS = 120.0
# Ranks that have heard too late of the step to wait at are given four times the notice.
HOLD_ATTEMPTS = 3
# The processes are at rest when they use no more than one of the kernel's ticks in this time.
REST_SECONDS = 0.05
TICK_SECONDS = 0.011
# For a copy to finish its item and close its workers.
CLOSING_SECONDS = 5.0
# A rank that has had no order for five minutes goes on, so it gets one during long trials.
REMINDER_SECONDS = 60.0


class NotHeldError(Exception):
    """The job takes no more orders. Carries why, as a clause."""


class JobEndedError(NotHeldError):
    def __init__(self) -> None:
        super().__init__("the job ended")


class RefusedError(Exception):
    """An order could not be carried out, and the next one may."""


def listen(listener: socket.socket, folder: Path) -> None:
    """Before the job starts, which then knows that it is to take part."""
    try:
        listener.bind(str(folder / orders.SOCKET))
    except OSError as error:
        raise UsageError(
            f"Cannot make a socket in {folder}: {error}. Set TMPDIR to a short, local path."
        ) from None
    listener.listen(socket.SOMAXCONN)


def turn_away(listener: socket.socket) -> None:
    """A rank that arrives once nobody waits for it any more would wait for orders in vain."""
    while readable([listener], 0.0):
        listener.accept()[0].close()


class HeldJob:
    def __init__(
        self,
        job: WatchedJob,
        listener: socket.socket,
        loaders: Sequence[Track],
        check: Callable[[], None],
    ) -> None:
        """`loaders` are one rank's. `check` is called during each wait, and may raise."""
        # From when to when the job has waited for orders, by `perf_counter`.
        self.waits: list[tuple[float, float]] = []
        self._waiting_since: float | None = None
        self._asked_at = time.monotonic()
        self._job, self._listener, self._check = job, listener, check
        self._pid = loaders[0].facts.pid
        self._peers = _peers(loaders, job.follower.tracks)
        self._first = loaders[0]
        self._channels: dict[int, Channel[Reply]] = {}
        self._trees = [ProcessTree(pid) for pid in self._peers]
        # Of the forks, by their process ids.
        self._forks: dict[int, ProcessTree] = {}
        self._servers: list[socket.socket] = []
        self._most_rest_seconds = math.inf

    @property
    def ranks(self) -> int:
        return len(self._peers)

    def hold(self, iteration_seconds: float) -> None:
        """One step for all, or those that went on would wait for the others inside a step."""
        firsts = [own[self._first] for own in self._peers.values()]
        for attempt in range(HOLD_ATTEMPTS):
            self._job.follower.read()
            notice = math.ceil(NOTICE_SECONDS * 4**attempt / iteration_seconds) + 1
            for track in firsts:
                track.hold_after(max(each.items for each in firsts) + notice * (self.ranks > 1))
            try:
                if self._arrive(CLOSING_SECONDS + 3 * iteration_seconds):
                    return
            finally:
                for track in firsts:
                    track.hold_after(0)
            self._let_go()
        raise NotHeldError("its ranks do not take their steps together")

    def ask(
        self, order: Order | Callable[[Callable[[Track], str]], Order], kind: type[R]
    ) -> list[R]:
        """Each rank's reply, that of the loaders' own rank first.

        An order that names loaders is a function, and is given each rank's name for a track.
        """
        return self._ask(list(self._peers), order, kind)

    def serve(self, track: Track) -> CopyRunner:
        """Trials of copies of one loader, in its own rank."""
        self._ask([self._pid], orders.Serve(track.name), orders.Done)
        connection, _ = self._listener.accept()
        self._servers.append(connection)
        try:
            made_at = next(iter(track.facts.lines), None)
            return CopyRunner(connection, made_at, self._job.folder, self._remind)
        except ServerLostError as error:
            raise RefusedError(str(error)) from None

    def rest(self, most_seconds: float) -> None:
        """Wait until the loaders' buffers are full, so that a block has the cores and storage."""
        deadline = time.monotonic() + min(most_seconds, self._most_rest_seconds)
        cpu_seconds, wakings = self._activity()
        while time.monotonic() < deadline:
            time.sleep(REST_SECONDS)
            before, (cpu_seconds, wakings) = (cpu_seconds, wakings), self._activity()
            if cpu_seconds - before[0] <= TICK_SECONDS and wakings == before[1]:
                return
        # Something in the job never rests, such as a thread that polls.
        self._most_rest_seconds = min(most_seconds, self._most_rest_seconds) / 2

    def memory_bytes(self) -> int | None:
        """Of all ranks and copies together, with each shared page counted once."""
        return _memory_bytes(self._processes(), "pss") or None

    def private_bytes(self, pids: Iterable[int]) -> int:
        wanted = set(pids)
        return _memory_bytes((each for each in self._processes() if each.pid in wanted), "uss")

    def end_forks(self, pids: Iterable[int]) -> None:
        """Those that have been told to end."""
        trees = [self._forks.pop(pid) for pid in list(pids) if pid in self._forks]

        def members() -> list[psutil.Process]:
            return [process for tree in trees for process in tree.refresh()]

        members()
        all_end([tree.root for tree in trees], CLOSING_SECONDS, lambda: time.sleep(0.005))
        end_all(members)

    def release(self) -> None:
        """Let the job go on, and leave nothing of the experiments running."""
        for server in self._servers:
            server.close()
        self._let_go()
        self.end_forks(self._forks)

    def _let_go(self) -> None:
        self._end_wait()
        while self._channels:
            self._channels.popitem()[1].connection.close()

    def _end_wait(self) -> None:
        if self._waiting_since:
            self.waits.append((self._waiting_since, time.perf_counter()))
        self._waiting_since = None

    def _remind(self) -> None:
        self._poll()
        if time.monotonic() > self._asked_at + REMINDER_SECONDS:
            self.ask(orders.Drop(0), orders.Done)  # no candidate has that number

    def _poll(self) -> None:
        self._job.pass_on_signals()
        if self._job.exit_code() is not None:
            raise JobEndedError

    def _arrive(self, straggler_seconds: float) -> bool:
        deadline = math.inf
        while len(self._channels) < self.ranks and time.monotonic() < deadline:
            if readable([self._listener], POLL_SECONDS):
                channel: Channel[Reply] = Channel(self._listener.accept()[0])
                with contextlib.suppress(EOFError):
                    arrived = channel.receive()
                    assert isinstance(arrived, orders.Arrived)
                    self._channels[arrived.pid] = channel
                deadline = min(deadline, time.monotonic() + straggler_seconds)
            else:
                self._poll()
                self._check()
        return len(self._channels) == self.ranks

    def _ask(
        self,
        pids: list[int],
        order: Order | Callable[[Callable[[Track], str]], Order],
        kind: type[R],
    ) -> list[R]:
        for pid in pids:
            names = {track: peer.name for track, peer in self._peers[pid].items()}
            with contextlib.suppress(OSError):  # which the missing reply reports
                self._channels[pid].send(order(names.__getitem__) if callable(order) else order)
        if isinstance(order, orders.Seek | orders.Run):
            self._end_wait()
        replies = self._replies(pids)
        self._waiting_since = self._waiting_since or time.perf_counter()
        self._asked_at = time.monotonic() if len(pids) == self.ranks else self._asked_at
        for pid in (pid for each in replies if isinstance(each, orders.Done) for pid in each.pids):
            with contextlib.suppress(psutil.Error):
                self._forks[pid] = tree = ProcessTree(pid)
                end_with_folder(self._job.folder, [tree.root])
        if any(isinstance(each, orders.BetweenEpochs) for each in replies):
            self.ask(orders.Seek("item"), orders.Done)
            return self._ask(pids, order, kind)
        for reply in replies:
            if isinstance(reply, orders.Refused):
                raise (NotHeldError if reply.is_final else RefusedError)(reply.reason)
        return [each for each in replies if isinstance(each, kind)]

    def _replies(self, pids: list[int]) -> list[Reply]:
        replies: dict[int, Reply] = {}
        deadline = math.inf
        while waiting := {self._channels[pid]: pid for pid in pids if pid not in replies}:
            self._poll()
            if time.monotonic() > deadline:
                raise NotHeldError("its ranks do not take their steps together")
            ready = readable(list(waiting), POLL_SECONDS)
            if not ready:
                self._check()
            for channel in ready:
                try:
                    replies[waiting[channel]] = channel.receive()
                except EOFError:
                    raise JobEndedError from None
                deadline = min(deadline, time.monotonic() + STRAGGLER_SECONDS)
        return [replies[pid] for pid in pids]

    def _processes(self) -> set[psutil.Process]:
        return {each for tree in (*self._trees, *self._forks.values()) for each in tree.refresh()}

    def _activity(self) -> tuple[float, int]:
        """CPU seconds, and how often workers have woken: one that reads storage uses no CPU."""
        cpu_seconds, wakings = 0.0, 0
        for process in self._processes():
            with contextlib.suppress(psutil.Error):
                cpu_seconds += sum(process.cpu_times()[:4])
                wakings += process.num_ctx_switches().voluntary * (process.pid not in self._peers)
        return cpu_seconds, wakings


def _peers(loaders: Sequence[Track], tracks: list[Track]) -> dict[int, dict[Track, Track]]:
    """For each living process that has all of these loaders, its own of each. Theirs is first."""

    def alike(track: Track, pid: int) -> list[Track]:
        own = (each for each in tracks if each.facts.pid == pid)
        key = track.facts.kind, track.facts.lines
        return [each for each in own if (each.facts.kind, each.facts.lines) == key]

    own_pid, found = loaders[0].facts.pid, {}
    for pid in dict.fromkeys([own_pid, *(each.facts.pid for each in tracks)]):
        with contextlib.suppress(IndexError, psutil.Error):
            peers = {each: alike(each, pid)[alike(each, own_pid).index(each)] for each in loaders}
            if is_alive(psutil.Process(pid)):
                found[pid] = peers
    if own_pid not in found:
        raise JobEndedError
    return found


def _memory_bytes(processes: Iterable[psutil.Process], measure: str) -> int:
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            total += getattr(process.memory_full_info(), measure, 0)
    return total
