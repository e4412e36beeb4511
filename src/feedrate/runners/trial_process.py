"""The controller's handle on one trial's process."""

import contextlib
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

import psutil

from feedrate.agent import messages, procfs
from feedrate.agent.channel import Channel
from feedrate.agent.messages import Answer, Failed, Import, Launch, Order, Ready, Report, Start
from feedrate.agent.scratch import stacks_path
from feedrate.agent.timeline.marks import Chunk, Go
from feedrate.agent.trial.lifecycle import STACKS_SIGNAL
from feedrate.runners.fork_server_link import ANSWER_LIMIT_SECONDS, IMPORT_LIMIT_SECONDS, ForkServer
from feedrate.runners.processes import end_all, is_alive
from feedrate.runners.resources import ResourceMeter, Usage
from feedrate.runners.runner import OutOfTimeError, TrialFailedError, exception_for

# For workers to finish their batches, and for the user's `finally` blocks and exit handlers. A
# trial that takes longer to end, and longer than it was given to run, hangs.
EXIT_SECONDS = 30.0
# For one that is known or thought to hang.
SHORTEST_EXIT_SECONDS = 1.0
# For a process of several gigabytes on a busy machine.
LONGEST_FORK_SECONDS = 0.25

# When asked for its stacks, each process gets a moment to itself, so that their lines do not mix.
MOST_PROCESSES = 8
ANSWER_SECONDS = 0.05

# The files that the drivers of NVIDIA's and AMD's GPUs and of TPUs are reached through.
_ACCELERATORS = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/accel", "/dev/vfio/")

_log = logging.getLogger("feedrate")
_OWN_FRAMES = (f'  File "{Path(__file__).parents[1]}{os.sep}', '  File "<string>"')


class ForkedTrial:
    # Where it runs if its case says not to fork.
    _unforked: Literal["interpreter", "thread"] = "interpreter"

    def __init__(
        self,
        server_for: Callable[[Import | None], tuple[ForkServer, Start]],
        allowance_seconds: float,
    ) -> None:
        self._server_for = server_for
        self._allowance_seconds = allowance_seconds
        self._process: psutil.Process | None = None
        self._began = self._heard_at = time.perf_counter()
        self._importing_since: float | None = None
        self._longest_silence_seconds = 0.0
        self._suspended_since: float | None = None
        self._suspension = threading.Lock()

    @property
    def spent_seconds(self) -> float:
        with self._suspension:
            now = self._importing_since or self._suspended_since or time.perf_counter()
            return now - self._began

    @property
    def usage(self) -> Usage:
        return self._meter.usage

    @property
    def _silent_seconds(self) -> float:
        return time.perf_counter() - self._heard_at

    def prepare(self) -> Ready:
        self._launch(None)
        ready = self._receive_past_imports()
        assert isinstance(ready, Ready)
        return ready

    def answer(self) -> Any:
        self._launch(None)
        answer = self._receive_past_imports()
        assert isinstance(answer, Answer)
        return answer.value

    def run(self, order: Go, reads_memory: bool = True) -> Iterator[Chunk]:
        """Without `reads_memory`, that costly reading is taken only when it is due."""
        # Readings at both ends of a slice would take as long as the slice.
        is_slice = order.core is not None
        if not is_slice:
            self._meter.read_at_start()
        self._send(order)
        while True:
            chunk = self._receive_past_imports()
            if isinstance(chunk, Ready):  # started again, for an import made by the first item
                self._send(order)
                continue
            assert isinstance(chunk, Chunk)
            self._longest_silence_seconds = max(self._longest_silence_seconds, self._silent_seconds)
            self._heard_at = time.perf_counter()
            if chunk.last and not is_slice:
                self._meter.read_counters()
                if reads_memory:
                    self._meter.read_memory()
            yield chunk
            if chunk.last:
                return

    def pause(self) -> None:
        self._send(messages.Pause())
        self._meter.read_all()

    @property
    def holds_an_accelerator(self) -> bool:
        processes = self._meter.tree.refresh()
        paths = (path for each in processes for path in procfs.open_paths(each.pid))
        return any(path.startswith(_ACCELERATORS) for path in paths)

    def cpu_seconds(self) -> float:
        self._meter.read_counters()
        return self.usage.cpu_seconds.values[-1]

    def suspend(self) -> None:
        with self._suspension:
            if self._process and self._suspended_since is None:
                self._suspended_since = time.perf_counter()
                self._signal_group(signal.SIGSTOP)
                # A reading can take as long as a turn, and would fall on one side alone.
                self._meter.stop_reading_memory()

    def resume(self) -> None:
        with self._suspension:
            if self._suspended_since is not None:
                # Linux passes a SIGSTOP on to a worker that is being forked, but not a SIGCONT.
                procfs.wait_until_halted(self._meter.tree.root.pid, LONGEST_FORK_SECONDS)
                self.excuse(time.perf_counter() - self._suspended_since)
                self._suspended_since = None
                self._signal_group(signal.SIGCONT)

    def _signal_group(self, number: signal.Signals) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self._meter.tree.root.pid, number)

    def excuse(self, seconds: float) -> None:
        """Do not count this much of the time so far."""
        self._began += seconds
        self._heard_at += seconds

    def cut_off(self) -> None:
        """End its allowance. Another thread may call this, to end a wait for the trial."""
        self._allowance_seconds = 0.0

    def end(self, grace_seconds: float | None = None) -> int | None:
        """Ask it to end, and leave nothing of it running. Returns its exit code, the first time."""
        process, self._process = self._process, None
        self.resume()
        if process is None:
            return None
        self._send(messages.Stop())
        began, usual_seconds = time.perf_counter(), max(EXIT_SECONDS, self._allowance_seconds)
        if grace_seconds is None:
            grace_seconds = SHORTEST_EXIT_SECONDS if self._server.exits_hang else usual_seconds
        hangs = not self._ends_by(process, began + grace_seconds)
        cut_files = end_all(self._meter.tree.refresh)
        if hangs:
            self._server.exits_hang |= grace_seconds >= usual_seconds
            _log.warning(
                "feedrate: A trial had not ended %.0f s after it was asked to, and was killed.",
                time.perf_counter() - began,
            )
        for path in sorted(cut_files):
            _log.warning("feedrate: A trial was killed while it wrote %r. Check that file.", path)
        # A slow end is no part of the measurement, and would leave no time for the next trial.
        self.excuse(max(time.perf_counter() - began - SHORTEST_EXIT_SECONDS, 0.0))
        self._channel.connection.close()
        return self._server.reap(process.pid)

    def abandon(self) -> None:
        """After Ctrl-C, which may have come in the middle of a message. It ends by itself."""
        self.resume()
        if self._process is not None:
            self._channel.connection.close()

    def _ends_by(self, process: psutil.Process, deadline: float) -> bool:
        while is_alive(process):
            if time.perf_counter() > deadline:
                return False
            self._meter.tree.refresh()
            with contextlib.suppress(EOFError):
                if self._server.wait_for(self._channel, 0.01):
                    time.sleep(0.001)  # a closed socket is always ready
                    if isinstance(self._channel.receive(), messages.Finished):
                        break
        return True

    def _launch(self, needed: Import | None) -> None:
        self._importing_since = time.perf_counter()
        self._server, start = self._server_for(needed)
        self._stacks_path = stacks_path(start.scratch_folder)
        pid, connection = self._server.launch(
            Launch("fork" if start.case.process.fork else self._unforked)
        )
        # A worker can hold the socket open after the trial has died in the middle of a message.
        connection.settimeout(ANSWER_LIMIT_SECONDS)
        self._channel: Channel[Report] = Channel(connection)
        self._process = psutil.Process(pid)
        self._began = self._heard_at = time.perf_counter()
        self._importing_since = None
        shares_with = self._server.pid if start.case.process.fork else None
        self._meter = ResourceMeter(pid, shares_with)
        self._send(start)

    def _send(self, order: Order) -> None:
        # If the trial has died, the next receive says how.
        with contextlib.suppress(OSError):
            self._channel.send(order)

    def _receive_past_imports(self) -> Ready | Chunk | Answer:
        while not isinstance(report := self._receive(), Ready | Chunk | Answer):
            if isinstance(report, messages.NeedsImport):
                self.end()
                self._launch(report.needed)
            elif isinstance(report, messages.Importing):
                self._importing_since = time.perf_counter()
            elif self._importing_since is not None:
                self.excuse(time.perf_counter() - self._importing_since)
                self._importing_since = None
        return report

    def _receive(self) -> Report:
        assert self._process is not None
        while True:
            self._meter.read_if_due()
            left_seconds = self._seconds_left()
            alive = is_alive(self._process)
            timeout_seconds = min(left_seconds, self._meter.due_in_seconds) if alive else 0
            if self._server.wait_for(self._channel, timeout_seconds):
                break
            if not alive:
                raise self._death()
            if left_seconds <= 0:
                raise self._out_of_time()
        try:
            report = self._channel.receive()
        except EOFError:
            raise self._death() from None
        if isinstance(report, Failed):
            raise exception_for(report)
        return report

    def _seconds_left(self) -> float:
        if self._importing_since is not None:
            return self._importing_since + IMPORT_LIMIT_SECONDS - time.perf_counter()
        return self._allowance_seconds - self.spent_seconds

    def _out_of_time(self) -> OutOfTimeError:
        silent_seconds = self._silent_seconds
        stacks = collect_stacks(self._meter.tree.refresh(), self._stacks_path)
        # It may be in an ordinary wait, or in its set-up. Its item gets time to arrive.
        likely_seconds = max(silent_seconds, 2 * self._longest_silence_seconds)
        self.end(min(likely_seconds, EXIT_SECONDS) + SHORTEST_EXIT_SECONDS)
        return OutOfTimeError(silent_seconds, stacks)

    def _death(self) -> TrialFailedError:
        code = self.end() or 0
        if code == -signal.SIGKILL:
            cause = "was killed (SIGKILL). The system does that when memory runs out."
            if peak_bytes := self.usage.peak_memory_bytes:
                cause += f" With its workers, it had reached {peak_bytes / 1e6:,.0f} MB."
        elif code < 0:
            cause = f"crashed with {_signal_name(-code)}."
        else:
            cause = f"exited with code {code} before it was done."
        words = without_own_frames(self._server.last_words())
        return TrialFailedError(f"The trial's process {cause}{words}")


def _signal_name(number: int) -> str:
    known = {each.value: each.name for each in signal.Signals}
    return known.get(number, f"signal {number}")


def collect_stacks(processes: list[psutil.Process], path: str) -> str:
    """The trial comes first. Its forked workers inherit the handler; spawned ones stay silent."""
    file = Path(path)
    found: dict[str, int] = {}
    for process in processes[:MOST_PROCESSES]:
        with contextlib.suppress(psutil.Error, OSError):
            file.write_bytes(b"")
            process.send_signal(STACKS_SIGNAL)
            time.sleep(ANSWER_SECONDS)
            if text := without_own_frames(file.read_text(errors="replace")).strip():
                found.setdefault(text, process.pid)
    return "\n\n".join(
        f"{'The trial' if pid == processes[0].pid else 'A worker'}, process {pid}:\n{text}"
        for text, pid in found.items()
    )


def without_own_frames(text: str) -> str:
    return "\n".join(line for line in text.split("\n") if not line.startswith(_OWN_FRAMES))
