"""A command's temporary folder, and the private TMPDIR inside it."""

import contextlib
import functools
import os
import shutil
import tempfile
from shutil import rmtree
from typing import Any

from feedrate.errors import UsageError

# A socket's path may have 103 bytes. multiprocessing adds 32, and the scratch folder 14.
LONGEST_FOLDER_BYTES = 57
_PRIVATE = "t"


def make_scratch() -> str:
    """In TMPDIR, unless the sockets that workers make below it would then have too long a path."""
    scratch = None
    try:
        is_long = len(os.fsencode(tempfile.gettempdir())) > LONGEST_FOLDER_BYTES
        within = "/tmp" if is_long and os.access("/tmp", os.W_OK) else None
        scratch = tempfile.mkdtemp(prefix="fr-", dir=within)
        os.mkdir(os.path.join(scratch, _PRIVATE))
    except OSError as error:
        if scratch:
            os.rmdir(scratch)
        raise UsageError(
            f"Cannot make a temporary folder: {error.strerror}. "
            "Set TMPDIR to a folder that can be written to, on a disk with room."
        ) from None
    return scratch


def private_temporary_folder(shared_folder: str, scratch: str) -> str:
    """New temporary files go to a folder that is removed. Those that exist are still found."""
    private = os.path.join(scratch, _PRIVATE)
    with contextlib.suppress(OSError):
        for name in os.listdir(shared_folder):
            if (path := os.path.join(shared_folder, name)) != scratch:
                os.symlink(path, os.path.join(private, name))
    return private


def let_rmtree_remove_links(scratch: str) -> None:
    """`shutil.rmtree` refuses a link, where the user's code sees a folder that it may clear.

    Only the link goes, so the folder is gone for the trials and stays for everyone else.
    """
    private = os.path.realpath(os.path.join(scratch, _PRIVATE))

    @functools.wraps(rmtree)
    def remove(path: Any, *arguments: Any, **options: Any) -> None:
        within, name = os.path.split(os.path.abspath(os.fsdecode(path)))
        link = os.path.join(private, name)
        if os.path.realpath(within) == private and os.path.islink(link):
            os.unlink(link)
        else:
            rmtree(path, *arguments, **options)

    shutil.rmtree = remove  # type: ignore[assignment]


def stacks_path(scratch: str) -> str:
    """Where a trial's processes write their stacks when they are asked to."""
    return os.path.join(scratch, "stacks")
