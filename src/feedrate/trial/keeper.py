"""The process that cleans up, even if feedrate is killed.

    controller -> keeper -> parent -> trial -> the pipeline's workers

The keeper only waits for its standard input to close, which the system does when the controller
ends for any reason. It then kills everything below it and removes the temporary folder.
"""

import contextlib
import os
import shutil
import signal
import socket
import sys
import tempfile

import psutil

from feedrate.trial import parent
from feedrate.trial.processes import adopt_orphans, end_all

# A socket's path may have 103 bytes. multiprocessing adds 32, and the scratch folder 14.
LONGEST_FOLDER_BYTES = 57


def main() -> None:
    connection = socket.socket(fileno=int(sys.argv[1]))
    connection.set_inheritable(False)
    adopt_orphans()
    shared_folder = tempfile.gettempdir()
    scratch = make_scratch()
    if os.fork() == 0:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.environ["TMPDIR"] = tempfile.tempdir = private_temporary_folder(shared_folder, scratch)
        parent.serve(connection, scratch)
        os._exit(0)
    connection.close()
    # A job scheduler signals every process at once. The controller's end is this one's cue.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    try:
        os.read(0, 1)
    finally:
        end_all(lambda: psutil.Process().children(recursive=True))
        shutil.rmtree(scratch, ignore_errors=True)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    os._exit(0)


def make_scratch() -> str:
    """In TMPDIR, unless the sockets that workers make below it would then have too long a path."""
    is_long = len(os.fsencode(tempfile.gettempdir())) > LONGEST_FOLDER_BYTES
    return tempfile.mkdtemp(
        prefix="fr-", dir="/tmp" if is_long and os.access("/tmp", os.W_OK) else None
    )


def private_temporary_folder(shared_folder: str, scratch: str) -> str:
    """New temporary files go to a folder that is removed. Those that exist are still found."""
    private = os.path.join(scratch, "t")
    os.mkdir(private)
    with contextlib.suppress(OSError):
        for name in os.listdir(shared_folder):
            if not name.startswith("fr-"):
                os.symlink(os.path.join(shared_folder, name), os.path.join(private, name))
    return private
