"""The process that cleans up, even if feedrate is killed.

    controller -> keeper -> parent -> trial -> the pipeline's workers

The keeper only waits for its standard input to close, which the system does when the controller
ends for any reason. A trial that was running has then lost its socket, and ends by itself. The
keeper kills what is left, and removes the temporary folder.
"""

import contextlib
import os
import signal
import socket
import sys
import time

import psutil

from feedrate.agent.channel import Channel
from feedrate.agent.errors import UsageError
from feedrate.agent.trial import fork_server
from feedrate.agent.trial.failures import failure
from feedrate.agent.trial.processes import adopt_orphans, end_all, in_session, is_alive
from feedrate.runners.scratch_folder import make_scratch, remove_scratch

# Someone is waiting after Ctrl-C. A file that is being written gets longer: see `end_all`.
GRACE_SECONDS = 2.0


def main() -> None:
    connection = socket.socket(fileno=int(sys.argv[1]))
    connection.set_inheritable(False)
    adopt_orphans()
    try:
        scratch = make_scratch()
    except UsageError as error:
        Channel(connection).send(failure(error))
        return
    if (parent_pid := os.fork()) == 0:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        fork_server.serve(connection, scratch)
        os._exit(0)
    connection.close()
    # A job scheduler signals every process at once. The controller's end is this one's cue.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    try:
        os.read(0, 1)
    finally:
        deadline = time.monotonic() + GRACE_SECONDS
        while any(is_alive(each) and each.pid != parent_pid for each in _below()):
            if time.monotonic() > deadline:
                break
            time.sleep(0.01)
        end_all(_below)
        remove_scratch(scratch)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    os._exit(0)


def _below() -> set[psutil.Process]:
    return {*psutil.Process().children(recursive=True), *in_session(os.getpid())}
