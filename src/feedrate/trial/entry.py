"""A trial's process: set up one case, run it as ordered, and end."""

import atexit
import contextlib
import faulthandler
import gc
import os
import signal
import socket
import sys
from typing import NoReturn

from msgspec.structs import replace

from feedrate.frameworks.table import loaded_adapters
from feedrate.model.messages import Go, Order, Start, Stop
from feedrate.trial import facts, tasks
from feedrate.trial.building import Build
from feedrate.trial.channel import Channel
from feedrate.trial.failures import failure
from feedrate.trial.imports import ImportWatch
from feedrate.trial.pace import Clock
from feedrate.trial.processes import adopt_orphans, keep_to_core, offer_to_the_oom_killer
from feedrate.trial.scratch import let_rmtree_remove_links, stacks_path
from feedrate.workloads import table

# Asks a process for its stacks. Nothing else uses it, and it is ignored by default, so a worker
# that did not inherit the handler is not harmed.
STACKS_SIGNAL = signal.SIGURG


def run(connection: socket.socket, build: Build = table.build) -> NoReturn:
    """Never returns: after a fork, the caller's stack is the parent's."""
    pid = os.getpid()
    try:
        connection.set_inheritable(False)
        channel: Channel[Order] = Channel(connection, Order)
        try:
            serve(channel, build)
        except BaseException as error:
            if os.getpid() == pid:  # and not a fork of the user's that ran on to here
                channel.send(failure(error))
        _finish()
    finally:
        os._exit(0)


def serve(channel: Channel[Order], build: Build) -> None:
    start = channel.receive()
    assert isinstance(start, Start)
    _become_a_process_of_its_own(start)
    clock = Clock()
    # The watch lasts until the first item, since a generator's imports run only then.
    with contextlib.ExitStack() as watching:
        imports = watching.enter_context(ImportWatch(start, channel.send, clock.now))
        if start.case.task:
            channel.send(tasks.perform(start.case, build))
            return
        began = clock.now()
        workload = build(start.case)
        setup_seconds = clock.now() - began - imports.seconds
        # Only now, so that the user's code has had the first say in how numpy is imported.
        from feedrate.trial.loop import TimingLoop

        loop = TimingLoop(workload, start.case.step_seconds, clock, start.case.step_cores)
        channel.send(facts.ready(workload, setup_seconds))
        while not isinstance(order := channel.receive(), Stop):
            if isinstance(order, Go) and order.core is not None:
                keep_to_core(order.core)
            # A Pause that crossed with the last chunk is passed over here.
            for chunk in loop.run(order) if isinstance(order, Go) else ():
                watching.close()
                paused = channel.has_message()
                if workload.verify and (paused or chunk.last):
                    chunk = replace(chunk, faults_per_item=workload.faults_per_item())
                    workload.verify()
                channel.send(replace(chunk, last=True) if paused else chunk)
                if paused:
                    break
    loop.close()


def _become_a_process_of_its_own(start: Start) -> None:
    adopt_orphans()
    faulthandler.enable()
    offer_to_the_oom_killer()
    let_rmtree_remove_links(start.scratch_folder)
    with contextlib.suppress(OSError):  # on a full disk, a hang is reported without its stacks
        stacks = os.open(stacks_path(start.scratch_folder), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        faulthandler.register(STACKS_SIGNAL, stacks, all_threads=True)
    # A fork inherits the generators' state, and every trial would draw the same numbers.
    if random := sys.modules.get("numpy.random"):
        random.seed()
    for adapter in loaded_adapters():
        adapter.reseed()


def _finish() -> None:
    """What an interpreter does at exit, short of waiting for threads."""
    gc.collect()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
