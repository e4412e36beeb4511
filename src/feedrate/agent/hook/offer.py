"""For `diagnose`: stop the script at a step boundary, and lend its loader to trials.

A loader whose step time is known offers itself over a socket, and blocks. It is told to go on, or
to serve.
"""

from __future__ import annotations

import contextlib
import os
import socket
import sys
import threading
import time
import weakref
from collections.abc import Callable, MutableMapping
from time import perf_counter
from typing import Any

from .. import surroundings
from .session import Session
from .solo_steps import Solo
from .watched_loader import Watched

SOCKET = "hold"
GO_ON, SERVE = b"g", b"s"
# The step time is known after any of these, in steps and seconds. The first step, which may
# compile, counts in neither. The end of an epoch may be the last chance.
ENOUGH = ((10, 2.0), (50, 0.5))
ENOUGH_AT_AN_END = 4
# A loader that was told to go on offers itself again this much later.
AGAIN_SECONDS = 0.5
# The controller or its supervisor has found the script's processes long before.
TO_BE_ENDED_SECONDS = 10.0
_STARTUP = os.path.join(os.path.dirname(__file__), "startup")


def is_wanted(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, SOCKET))


def put_hook_on_path(variables: MutableMapping[str, str]) -> None:
    """Every Python process that is started with these variables then loads the agent."""
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, [_STARTUP, variables.get("PYTHONPATH")]))


class Offer:
    def __init__(self, session: Session, watched: Watched) -> None:
        self._pipeline: Callable[[], Any] = lambda: None
        self._place: tuple[str, int] | None = None
        self._session = session
        self._watched = watched
        self._pid = os.getpid()
        self._first_seconds = self._due = 0.0
        self._solo: Solo | None = None
        # Unlike `atexit`, this runs while threads and processes can still be started.
        threading._register_atexit(self._at_exit)  # type: ignore[attr-defined]

    def lend(self, pipeline: Any) -> None:
        """It is kept alive, since an iterator need not remember what it came from."""
        self._pipeline = lambda: pipeline
        self._place = surroundings.top_level_place()

    def weaken(self) -> None:
        """Let it die if the script has done with it, as its successor is here."""
        with contextlib.suppress(TypeError):
            self._pipeline = weakref.ref(self._pipeline())

    def __call__(self, at_an_end: bool) -> None:
        loop = self._watched.loop
        if loop.items <= 1:
            self._first_seconds = loop.seconds
        steps, seconds = loop.items - 1, loop.seconds - self._first_seconds
        is_known = any(steps >= fewest and seconds >= least for fewest, least in ENOUGH)
        if not (is_known or (at_an_end and steps >= ENOUGH_AT_AN_END)):
            return
        if self._solo:
            self._solo.end_step(counts=not at_an_end)
            self._watched.facts["solo_step_seconds"] = self._solo.step_seconds
        elif not at_an_end and self._works_beside_the_step():
            self._solo = Solo(seconds / steps)
            self._watched.facts["undisturbed_items"] = loop.all_items
        is_timing = self._solo and not self._solo.is_done
        if at_an_end or (not is_timing and perf_counter() >= self._due):
            self._offer(last_chance=False)
            self._due = perf_counter() + AGAIN_SECONDS

    def before_step(self) -> None:
        if self._solo:
            self._solo.begin_step()

    def _works_beside_the_step(self) -> bool:
        """With a device, a pause would hide the time for which it holds the step up."""
        watched = self._watched
        takes_turns = watched.subject.settings.get("num_workers") == 0
        return not (takes_turns or watched.facts.get("device") or watched.facts.get("background"))

    def _at_exit(self) -> None:
        has_crashed = hasattr(sys, "last_value")
        if os.getpid() == self._pid and self._watched.loop.items > 2 and not has_crashed:
            self._offer(last_chance=True)

    def _offer(self, last_chance: bool) -> None:
        if self._pipeline() is None:
            return
        self._watched.refresh()
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(None)  # whatever default the script has set
            try:
                connection.connect(os.path.join(self._session.folder or "", SOCKET))
                connection.sendall(f"{self._watched.name} {last_chance:d}\n".encode())
                answer = connection.recv(1)
            except OSError:
                answer = b""
            if answer == GO_ON:
                return
            try:
                if answer == SERVE:
                    self._serve(connection)
            except Exception:
                self._session.fault()
            finally:
                # Whether it is done or gone, `diagnose` does not want the script to train on.
                os._exit(1)

    def _serve(self, connection: socket.socket) -> None:
        self._session.retire()
        # A spawned worker needs the agent to read a trial's copy, whatever the script has set.
        put_hook_on_path(os.environ)
        # TensorFlow and the devices' runtimes have threads that a fork would lose.
        context = getattr(sys.modules.get("tensorflow.python.eager.context"), "_context", None)
        is_running = getattr(context, "_initialized", False) or surroundings.asynchronous_device()
        can_fork = sys.platform == "linux" and not is_running
        from ..trial.fork_server import serve_in_script

        serve_in_script(connection, self._pipeline(), can_fork, self._place)
        # Whoever ends the script finds its trials and workers as its children.
        time.sleep(TO_BE_ENDED_SECONDS)
