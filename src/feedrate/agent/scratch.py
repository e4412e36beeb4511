"""A command's own temporary folder, where all of feedrate's temporary files go.

A process that runs the user's code may be killed, so the supervisor removes the folder. The user's
TMPDIR is theirs, and stays as it is.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

from .errors import UsageError

ANNEX_PREFIX = ".feedrate-trial-"
_VARIABLE = "FEEDRATE_SCRATCH"
# A socket's path may have 103 bytes. multiprocessing adds 32, and the scratch folder 14.
LONGEST_FOLDER_BYTES = 57
_MARK = ".feedrate-scratch"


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


def make_scratch() -> str:
    """In TMPDIR, unless the sockets that workers make below it would then have too long a path."""
    scratch = None
    try:
        is_long = len(os.fsencode(tempfile.gettempdir())) > LONGEST_FOLDER_BYTES
        within = "/tmp" if is_long and os.access("/tmp", os.W_OK) else None
        scratch = tempfile.mkdtemp(prefix="fr-", dir=within)
        os.mkdir(os.path.join(scratch, _MARK))
    except OSError as error:
        if scratch:
            os.rmdir(scratch)
        raise UsageError(
            f"Cannot make a temporary folder: {error.strerror}. "
            "Set TMPDIR to a folder that can be written to, on a disk with room."
        ) from None
    return scratch


def remove_scratch(scratch: str) -> None:
    """With the folders on other disks that `folder_near` has linked to it."""
    for link in Path(scratch).glob(f"{ANNEX_PREFIX}*"):
        shutil.rmtree(link.resolve(), ignore_errors=True)
    shutil.rmtree(scratch, ignore_errors=True)


def is_in_scratch(path: str) -> bool:
    return any(
        folder.name.startswith(ANNEX_PREFIX) or os.path.exists(folder / _MARK)
        for folder in Path(path).parents
    )


def stacks_path(scratch: str) -> str:
    """Where a trial's processes write their stacks when they are asked to."""
    return os.path.join(scratch, "stacks")
