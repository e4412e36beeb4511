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

from feedrate.errors import UsageError
from feedrate.model.messages import ParentOrder
from feedrate.trial import parent
from feedrate.trial.channel import Channel
from feedrate.trial.failures import failure
from feedrate.trial.processes import adopt_orphans, end_all, in_session
from feedrate.trial.scratch import make_scratch, private_temporary_folder


def main() -> None:
    connection = socket.socket(fileno=int(sys.argv[1]))
    connection.set_inheritable(False)
    adopt_orphans()
    try:
        scratch = make_scratch()
    except UsageError as error:
        Channel(connection, ParentOrder).send(failure(error))
        return
    shared_folder = tempfile.gettempdir()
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
        end_all(lambda: {*psutil.Process().children(recursive=True), *in_session(os.getpid())})
        shutil.rmtree(scratch, ignore_errors=True)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    os._exit(0)
