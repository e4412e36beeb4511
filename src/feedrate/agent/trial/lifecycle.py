"""A trial's process: set up one case, run it as ordered, and end."""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import gc
import os
import random
import signal
import socket
import sys
import threading
import traceback
from dataclasses import replace
from typing import Any, NoReturn

from ..case import Build, Case
from ..channel import Channel
from ..errors import CaseFailedError, FeedrateError, MissingExtraError, last_line
from ..loaders.framework import loaded_frameworks
from ..loaders.libraries import FRAMEWORKS, LOADERS
from ..loaders.loader import loader_for, loader_of_library
from ..loaders.pipeline import sparing_caches
from ..messages import Answer, Failed, Finished, Order, Start, Stop
from ..procfs import (
    adopt_orphans,
    keep_to_core,
    offer_to_the_oom_killer,
    overlook_suspended_children,
)
from ..scratch import stacks_path, use_scratch
from ..timeline.emulated_step import Clock
from ..timeline.marks import Go
from ..timeline.timing_loop import TimingLoop
from . import process_facts, seal, shutdown
from .preloads import ImportWatch
from .sources import UnsendableError, build_workload

# Asks a process for its stacks. Nothing else uses it, and it is ignored by default, so a worker
# that did not inherit the handler is not harmed.
STACKS_SIGNAL = signal.SIGURG
_OWN_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep


def run(connection: socket.socket, build: Build = build_workload) -> NoReturn:
    """Never returns: after a fork, the caller's stack is the fork server's."""
    try:
        connection.set_inheritable(False)
        channel: Channel[Order] = Channel(connection)
        attempt(channel, build)
        if not finish():
            # Only from outside can its threads be stopped between two writes.
            with contextlib.suppress(OSError):
                channel.send(Finished())
            threading.Event().wait()
    finally:
        os._exit(0)


def attempt(channel: Channel[Order], build: Build) -> None:
    """Serve one trial and close its pipeline, also after an error or with the controller gone."""
    pid = os.getpid()
    with contextlib.suppress(Exception), contextlib.ExitStack() as ending:
        try:
            _serve(channel, build, ending)
        except BaseException as error:
            if os.getpid() != pid:  # a fork of the user's has run on to here
                finish()
                os._exit(0)
            channel.send(failure(seal.breach(error) or error))


@shutdown.patiently()
def perform(case: Case, build: Build) -> Any:
    assert case.task is not None
    return case.task.perform(case, build)


def _serve(channel: Channel[Order], build: Build, ending: contextlib.ExitStack) -> None:
    start = channel.receive()
    assert isinstance(start, Start)
    # In any other thread, the process is a job's.
    if threading.current_thread() is threading.main_thread():
        _become_a_process_of_its_own(start)
    ending.enter_context(sparing_caches())
    _import_loaders()
    clock = Clock()
    # The watch lasts until the first item, since a generator's imports run only then.
    with contextlib.ExitStack() as watching:
        imports = watching.enter_context(ImportWatch(start, channel.send, clock.now))
        if start.case.task:
            answer = perform(start.case, build)
            _check_seal()
            channel.send(Answer(answer))
            return
        began = clock.now()
        workload = build(start.case)
        setup_seconds = clock.now() - began - imports.seconds
        loop = TimingLoop(workload, start.case.step_seconds, clock)
        ending.callback(loop.close)
        channel.send(process_facts.ready(workload, setup_seconds))
        while not isinstance(order := channel.receive(), Stop):
            if isinstance(order, Go) and order.core is not None:
                keep_to_core(order.core)
            # A Pause that crossed with the last chunk is passed over here.
            for chunk in loop.run(order) if isinstance(order, Go) else ():
                watching.close()
                if isinstance(order, Go) and order.is_suspended:
                    overlook_suspended_children()
                _check_seal()
                paused = channel.has_message()
                if workload.verify and (paused or chunk.last):
                    chunk = replace(chunk, faults_per_item=workload.faults_per_item())
                    workload.verify()
                channel.send(replace(chunk, last=True) if paused else chunk)
                if paused:
                    break


def _check_seal() -> None:
    if breach := seal.breach():
        raise breach


def _become_a_process_of_its_own(start: Start) -> None:
    adopt_orphans()
    with contextlib.suppress(OSError):  # the leader of a session has a group already
        os.setpgid(0, 0)  # so that one signal suspends it with its workers
    faulthandler.enable()
    offer_to_the_oom_killer()
    use_scratch(start.scratch_folder)
    seal.allow(start.scratch_folder)
    with contextlib.suppress(OSError):  # on a full disk, a hang is reported without its stacks
        stacks = os.open(stacks_path(start.scratch_folder), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        faulthandler.register(STACKS_SIGNAL, stacks, all_threads=True)
    # A fork inherits the generators' state, and every trial would draw the same numbers.
    random.seed(start.case.seed)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(start.case.seed)
    for framework in loaded_frameworks():
        framework.reseed(start.case.seed)


def _import_loaders() -> None:
    """Those of the libraries that are loaded, or their import would count as the user's set-up."""
    loader_for(())
    for package in LOADERS.keys() & sys.modules.keys():
        with contextlib.suppress(Exception):  # it matters only if the pipeline is of that library
            loader_of_library(package)


def finish() -> bool:
    """What an interpreter does at exit. Returns whether the user's threads have come to rest."""
    with shutdown.patiently():
        # First, since the collector would close their queues before it told them to end.
        shutdown.end_kept_workers()
        gc.collect()
        is_at_rest = shutdown.threads_come_to_rest()
        atexit._run_exitfuncs()
    flush_output()
    return is_at_rest


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


def failure(error: BaseException) -> Failed:
    if isinstance(error, ModuleNotFoundError) and error.name in FRAMEWORKS:
        error = MissingExtraError.needs(error.name, error.name)
    if isinstance(error, FeedrateError):
        return Failed(_printable(str(error)), error=type(error).__name__)
    if isinstance(error, CaseFailedError):
        return Failed(_printable(str(error)))
    if isinstance(error, UnsendableError):
        return Failed(_printable(str(error)), unsendable=True)
    text = _printable(_users_traceback(error))
    lacks_module = isinstance(error, ModuleNotFoundError)
    return Failed(text, summary=_printable(last_line(error)), lacks_module=lacks_module)


def _printable(text: str) -> str:
    """Undecodable file names leave surrogates in a text, which cannot be printed."""
    return text.encode(errors="backslashreplace").decode()


def _users_traceback(error: BaseException) -> str:
    """The traceback without feedrate's own frames, unless the fault lies in nothing else."""
    summary = traceback.TracebackException.from_exception(error)
    others = [
        frame
        for frame in summary.stack
        if not frame.filename.startswith((_OWN_FOLDER, "<frozen importlib"))
    ]
    if others or isinstance(error, SyntaxError):
        summary.stack = traceback.StackSummary.from_list(others)
    return "".join(summary.format()).rstrip()
