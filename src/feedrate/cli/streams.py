"""Standard output and error that never raise, so that `| head` or a lost terminal loses no work."""

import errno
import io
import os
import sys
from typing import Any

from feedrate.model import figures

# The reader has all that it wants, or the terminal has hung up.
_READER_LEFT = (errno.EPIPE, errno.EIO)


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


def install() -> Forgiving:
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
