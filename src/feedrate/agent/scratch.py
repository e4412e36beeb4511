"""Where feedrate's own temporary files go, in a process that runs the user's code.

That process may be killed, so they go to the command's scratch folder, which another process
removes. The user's TMPDIR is theirs, and stays as it is.
"""

from __future__ import annotations

import contextlib
import os
import tempfile
from pathlib import Path

ANNEX_PREFIX = ".feedrate-trial-"
_VARIABLE = "FEEDRATE_SCRATCH"


def scratch() -> str | None:
    """None in a process that no command started. `tempfile` then chooses."""
    return os.environ.get(_VARIABLE) or os.environ.get("FEEDRATE_WATCH")


def use_scratch(folder: str) -> None:
    """For a process that feedrate may kill. Its workers' sockets go there too."""
    import multiprocessing

    os.environ[_VARIABLE] = folder
    multiprocessing.current_process()._config.setdefault("tempdir", folder)  # type: ignore[attr-defined]


def folder_near(path: str) -> str:
    """A new folder on the disk that `path` is on, so that it is as fast, and has as much room."""
    within = scratch()
    disk = next(folder for folder in Path(path).absolute().parents if os.path.isdir(folder))
    if (
        "://" not in path
        and os.stat(disk).st_dev != os.stat(within or tempfile.gettempdir()).st_dev
    ):
        with contextlib.suppress(OSError):
            folder = tempfile.mkdtemp(prefix=ANNEX_PREFIX, dir=disk)
            if within:
                os.symlink(folder, os.path.join(within, os.path.basename(folder)))
            return folder
    return tempfile.mkdtemp(prefix=ANNEX_PREFIX, dir=within)
