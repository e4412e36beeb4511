"""The process that cleans up after a command, even if feedrate is killed.

    controller -> supervisor -> fork server -> trial -> the pipeline's workers

It waits for its standard input to close, which the system does when the controller ends for any
reason. A trial that was running has then lost its socket, and ends by itself. The supervisor kills
what is left below it and the processes that it was told of, and removes the scratch folder. It has
a session of its own, so neither Ctrl-C nor a signal for the controller's group reaches it.
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import psutil

from feedrate.agent.channel import readable
from feedrate.agent.errors import UsageError
from feedrate.agent.procfs import adopt_orphans
from feedrate.agent.scratch import make_scratch, remove_scratch
from feedrate.agent.timeline.ring import LAST_ITEM, PAUSE, Ring
from feedrate.agent.trial.writes import LONGEST_WAIT_SECONDS
from feedrate.runners.processes import ProcessTree, all_end, end_all, in_session

# Someone is waiting after Ctrl-C. A file that is being written gets longer: see `end_all`.
GRACE_SECONDS = 2.0
# Its own waits are bounded, so one that takes longer than this hangs.
LIMIT_SECONDS = LONGEST_WAIT_SECONDS + 30.0
# A job scheduler signals every process at once. Only the controller's end is this one's cue.
_BLOCKED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_NOTED = "noted-processes"
# Two processes' readings of one start time differ if the system's clock is set in between.
_SAME_START_SECONDS = 1.0
# `-c` puts the current folder on the path, where a user's file could hide a module of ours.
_BOOT = (
    "import sys; "
    "sys.path[:] = [p for p in sys.path if p] + [p for p in sys.argv[3:] if p not in sys.path]; "
    f"import signal; signal.pthread_sigmask(signal.SIG_BLOCK, {list(map(int, _BLOCKED))}); "
    f"from {__name__} import main; main(*sys.argv[1:3])"
)


class Supervisor:
    """The controller's handle on it."""

    def __init__(
        self,
        server: socket.socket | None = None,
        python: str | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        """Given a socket, it starts a fork server that takes orders there."""
        self.scratch_folder = make_scratch()
        numbers = [server.fileno()] if server else []
        # Another interpreter must find its own copy: ours sits beside packages built for ours.
        fallback = [] if python else [str(Path(__file__).parents[2])]
        arguments = [self.scratch_folder, "".join(map(str, numbers)), *fallback]
        try:
            self._process = subprocess.Popen(
                [python or sys.executable, "-c", _BOOT, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=numbers,
                env={"PYTHONUNBUFFERED": "1", **os.environ, **(env or {})},
                start_new_session=True,
            )
        except OSError as error:
            remove_scratch(self.scratch_folder)
            raise UsageError(
                f"Cannot run {python or sys.executable}: {error.strerror}. "
                "--python takes an interpreter's path."
            ) from None
        assert self._process.stdout is not None
        # What it and the processes below it print.
        self.output = self._process.stdout

    def close(self) -> None:
        """Tell it to clean up, and wait until it has."""
        assert self._process.stdin is not None
        # A byte as well as the close, in case a fork of this process holds the pipe open.
        with contextlib.suppress(BrokenPipeError), self._process.stdin as lifeline:
            lifeline.write(b".")
        # The pipe is read to the last, since a print into a closed one would raise in mid-write.
        deadline = time.monotonic() + LIMIT_SECONDS
        with contextlib.closing(self.output):
            while self._process.poll() is None and time.monotonic() < deadline:
                if not self.output.closed and readable([self.output], 0):
                    os.read(self.output.fileno(), 1 << 16)
                time.sleep(0.002)
        self._process.kill()
        # It has left its work to us if it was killed itself, or if `python` was no interpreter.
        if self._process.wait() != 0 or os.path.exists(self.scratch_folder):
            _clean_up(self.scratch_folder, self._process.pid)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder that is removed however this process ends."""
    with contextlib.closing(Supervisor()) as supervisor:
        yield Path(supervisor.scratch_folder)


def end_with_folder(folder: Path, processes: Iterable[psutil.Process]) -> None:
    """Have these ended with a scratch folder, along with whatever they have started by then."""
    for process in processes:
        with contextlib.suppress(OSError, psutil.Error), (folder / _NOTED).open("a") as file:
            file.write(f"{process.pid} {process.create_time()}\n")


def main(folder: str, server_socket: str) -> None:
    adopt_orphans()
    server_pid = _start_server(int(server_socket)) if server_socket else None
    try:
        os.read(0, 1)
    finally:
        trials = [each for each in _below(os.getpid()) if each.pid != server_pid]
        for process in trials:  # one that was suspended could not finish its writes
            with contextlib.suppress(psutil.Error):
                process.resume()
        all_end(trials, GRACE_SECONDS, lambda: time.sleep(0.01))
        _clean_up(folder, os.getpid())
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    os._exit(0)


def _start_server(number: int) -> int:
    from feedrate.agent.trial import fork_server

    with socket.socket(fileno=number) as connection:
        if (pid := os.fork()) == 0:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _BLOCKED)
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            fork_server.serve(connection)
            os._exit(0)
    return pid


def _clean_up(folder: str, supervisor_pid: int) -> None:
    if trees := _noted_trees(folder):
        pause_between_steps(folder)
    end_all(lambda: _below(supervisor_pid).union(*(tree.refresh() for tree in trees)))
    remove_scratch(folder)


def pause_between_steps(folder: str | Path) -> None:
    """A job that rewrites a file in every step has it closed for only microseconds at a time."""
    for path in Path(folder).glob("*.ring"):
        # One that is still being written out is too short to map.
        with contextlib.suppress(OSError, ValueError):
            head = Ring.open(str(path)).head
            head[LAST_ITEM] = head[LAST_ITEM] or PAUSE


def _below(supervisor_pid: int) -> set[psutil.Process]:
    found = set(in_session(supervisor_pid))
    if supervisor_pid == os.getpid():
        found.update(psutil.Process().children(recursive=True))
    return found


def _noted_trees(folder: str) -> list[ProcessTree]:
    trees = []
    with contextlib.suppress(OSError):
        for line in Path(folder, _NOTED).read_text().splitlines():
            with contextlib.suppress(ValueError, psutil.Error):
                pid, began = line.split()
                # The id may have passed to a stranger.
                if abs(psutil.Process(int(pid)).create_time() - float(began)) < _SAME_START_SECONDS:
                    trees.append(ProcessTree(int(pid)))
    return trees
