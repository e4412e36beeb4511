"""Where the processes of a trial that hangs are stuck."""

import contextlib
import os
import time
from pathlib import Path

import psutil

import feedrate
from feedrate.agent.trial.process import STACKS_SIGNAL

# Each gets a moment to itself, so that their lines do not mix.
MOST_PROCESSES = 8
ANSWER_SECONDS = 0.05

_OWN_FRAMES = (f'  File "{os.path.dirname(feedrate.__file__)}{os.sep}', '  File "<string>"')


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
