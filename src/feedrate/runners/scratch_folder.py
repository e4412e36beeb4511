"""A command's own temporary folder, which is removed however the command ends."""

import os
import shutil
import tempfile
from pathlib import Path

from feedrate.agent.errors import UsageError
from feedrate.agent.scratch import ANNEX_PREFIX

# A socket's path may have 103 bytes. multiprocessing adds 32, and the scratch folder 14.
LONGEST_FOLDER_BYTES = 57
_MARK = ".feedrate-scratch"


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
    """With the folders on other disks that `temporary.folder_near` has linked to it."""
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
