"""A temporary folder that is removed, with the processes noted in it, even if its owner is killed.

The janitor only waits for its standard input to close. It has a session of its own, so it outlives
a signal to its owner's whole group.
"""

import contextlib
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil

import feedrate
from feedrate.agent.trial.processes import end_all
from feedrate.runners.scratch_folder import make_scratch, remove_scratch

_NOTED = "noted-processes"
# Two processes' readings of one start time differ if the system's clock is set in between.
_SAME_START_SECONDS = 1.0
_JANITOR = f"""
import os, shutil, signal, sys
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    signal.signal(number, signal.SIG_IGN)
os.read(0, 1)
folder = sys.argv[1]
try:
    if os.path.exists(os.path.join(folder, {_NOTED!r})):
        sys.path[:] = sys.argv[2:]
        from feedrate.runners.janitor import end_noted
        end_noted(folder)
finally:
    shutil.rmtree(folder, ignore_errors=True)
"""


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    folder = make_scratch()
    paths = [*filter(None, sys.path), str(Path(feedrate.__file__).parent.parent)]
    with subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _JANITOR, folder, *paths],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ):
        yield Path(folder)


def note(folder: Path, processes: Iterable[psutil.Process]) -> None:
    """Have these ended with the folder, along with whatever they have started by then."""
    for process in processes:
        with contextlib.suppress(OSError, psutil.Error), (folder / _NOTED).open("a") as file:
            file.write(f"{process.pid} {process.create_time()}\n")


def end_noted(folder: str) -> None:
    found = set()
    for line in Path(folder, _NOTED).read_text().splitlines():
        with contextlib.suppress(ValueError, psutil.Error):
            pid, began = line.split()
            process = psutil.Process(int(pid))
            # The id may have passed to a stranger.
            if abs(process.create_time() - float(began)) < _SAME_START_SECONDS:
                found |= {process, *process.children(recursive=True)}
    end_all(lambda: found)
    remove_scratch(folder)
