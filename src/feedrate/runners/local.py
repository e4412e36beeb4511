"""Run each trial in its own process on this machine."""

import contextlib
from collections.abc import Callable, Iterator

from feedrate.agent.case import Case, Process
from feedrate.agent.messages import Import, Start
from feedrate.runners import allocators
from feedrate.runners.fork_server_link import ServerLostError, SupervisedServer
from feedrate.runners.trial_process import ForkedTrial


class LocalRunner:
    """Keeps the servers. Cases share one unless they import a framework under other variables."""

    def __init__(self, on_output: Callable[[str], None] = lambda _: None) -> None:
        self._on_output = on_output
        self._shared: dict[Process, SupervisedServer] = {}
        self._own: dict[tuple[str, Process], SupervisedServer] = {}

    def __enter__(self) -> "LocalRunner":
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.ExitStack() as closing:
            for server in (*self._shared.values(), *self._own.values()):
                closing.callback(server.close)

    @contextlib.contextmanager
    def start(self, case: Case, allowance_seconds: float) -> Iterator[ForkedTrial]:
        case = allocators.applied(case)
        trial = ForkedTrial(lambda needed: self._server_for(case, needed), allowance_seconds)
        try:
            try:
                yield trial
            except Exception:
                trial.end()
                raise
            else:
                trial.end()
            finally:
                trial.abandon()
        except ServerLostError:
            self._forget(case)
            raise

    def _server_for(self, case: Case, needed: Import | None) -> tuple[SupervisedServer, Start]:
        """The case's server, after making the import that its last trial asked for."""
        key = (case.name, case.process)
        server = self._own.get(key) or self._shared.get(case.process)
        if server is None:
            server = self._shared[case.process] = SupervisedServer(case.process, self._on_output)
        if needed and any(made.module == needed.module for made in server.preloaded):
            server = self._own[key] = SupervisedServer(case.process, self._on_output)
        elif needed:
            server.preload(needed)
        return server, Start(
            case,
            preloaded=server.preloaded if case.process.fork else None,
            scratch_folder=server.scratch_folder,
            match_env=key not in self._own,
        )

    def _forget(self, case: Case) -> None:
        own = self._own.pop((case.name, case.process), None)
        if server := own or self._shared.pop(case.process, None):
            server.close()
