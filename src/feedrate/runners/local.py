"""Run each trial in its own process on this machine."""

import contextlib
from collections.abc import Callable, Iterator

from feedrate.agent.case import Case, Process
from feedrate.agent.messages import Import, Start
from feedrate.runners import allocators
from feedrate.runners.fork_server_link import Parent, ParentLostError
from feedrate.runners.trial_process import ForkedTrial


class LocalRunner:
    """Keeps the parents. Cases share one unless they import a framework under other variables."""

    def __init__(self, on_output: Callable[[str], None] = lambda _: None) -> None:
        self._on_output = on_output
        self._shared: dict[Process, Parent] = {}
        self._own: dict[tuple[str, Process], Parent] = {}

    def __enter__(self) -> "LocalRunner":
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.ExitStack() as closing:
            for parent in (*self._shared.values(), *self._own.values()):
                closing.callback(parent.close)

    @contextlib.contextmanager
    def start(self, case: Case, allowance_seconds: float) -> Iterator[ForkedTrial]:
        case = allocators.applied(case)
        trial = ForkedTrial(lambda needed: self._parent_for(case, needed), allowance_seconds)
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
        except ParentLostError:
            self._forget(case)
            raise

    def _parent_for(self, case: Case, needed: Import | None) -> tuple[Parent, Start]:
        """The case's parent, after making the import that its last trial asked for."""
        key = (case.name, case.process)
        parent = self._own.get(key) or self._shared.get(case.process)
        if parent is None:
            parent = self._shared[case.process] = Parent(case.process, self._on_output)
        if needed and any(made.module == needed.module for made in parent.preloaded):
            parent = self._own[key] = Parent(case.process, self._on_output)
        elif needed:
            parent.preload(needed)
        return parent, Start(
            case,
            preloaded=parent.preloaded if case.process.fork else None,
            scratch_folder=parent.hello.scratch_folder,
            match_env=key not in self._own,
        )

    def _forget(self, case: Case) -> None:
        own = self._own.pop((case.name, case.process), None)
        if parent := own or self._shared.pop(case.process, None):
            parent.close()
