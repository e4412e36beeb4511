"""What the command shares with the shell that runs it: exit codes, streams and signals.

Standard output and error never raise, so that `| head` or a lost terminal loses no work. A
scheduler's request to stop and a closed terminal keep what was finished, as Ctrl-C does.
"""

import errno
import io
import math
import os
import resource
import signal
import sys
import time
from typing import Any

from feedrate.model import figures

# Exit codes. Scripts rely on them.
CASE_FAILED = 1
BAD_USAGE = 2
GATE_FAILED = 3
INTERRUPTED = 130

# The reader has all that it wants, or the terminal has hung up.
_READER_LEFT = (errno.EPIPE, errno.EIO)
_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# For cleaning up and saving, which an impatient second Ctrl-C would break off.
GRACE_SECONDS = 10.0

_latest_signal_at = -math.inf


class Forgiving(io.FileIO):
    """Drops what cannot be written."""

    failure: OSError | None = None

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in _READER_LEFT:
                self.failure = error
            return len(data)


def install_streams() -> Forgiving:
    """Returns the file below standard output."""
    output, sys.stdout = _replacement(sys.stdout)
    _, sys.stderr = _replacement(sys.stderr)
    return output


def complain(message: str) -> None:
    """Wrapped for a terminal. In a log it stays on one line, where it can be searched for."""
    text = figures.plain(f"feedrate: {message}")
    if sys.stderr.isatty():
        width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
        text = "\n".join(figures.wrapped(line, width, "  ") for line in text.split("\n"))
    print(text, file=sys.stderr)


def _replacement(stream: Any) -> tuple[Forgiving, io.TextIOWrapper]:
    """A stream that was closed at the start is None."""
    file = Forgiving(stream.fileno(), "w", closefd=False) if stream else Forgiving(os.devnull, "w")
    encoding = stream.encoding if stream else "utf-8"
    buffer = io.BufferedWriter(file)
    return file, io.TextIOWrapper(buffer, encoding, "backslashreplace", line_buffering=True)


def stop_in_order() -> None:
    for number in _STOPPING:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _stop)


def was_signalled() -> bool:
    return _latest_signal_at > -math.inf


def ignore_signals() -> None:
    """For when all is done, and a signal could only spoil the exit."""
    for number in _STOPPING:
        signal.signal(number, signal.SIG_IGN)


def _stop(_number: int, _frame: object) -> None:
    global _latest_signal_at
    if time.monotonic() > _latest_signal_at + GRACE_SECONDS:
        _latest_signal_at = time.monotonic()
        raise KeyboardInterrupt


def die_of(number: int) -> None:
    """As a watched job did. A shell or a scheduler tells a signal from an exit code."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the core that matters is the script's
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
