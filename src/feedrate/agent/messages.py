"""All that passes between the controller and the processes that it starts.

    controller                          trial
    Start(case)           ->
                          <-            Importing, Imported, NeedsImport     while it sets up
                          <-            Ready
    Go(length)            ->
                          <-            Chunk, Chunk, ...
    Pause                 ->            only to stop before the length is reached
                          <-            Chunk(last=True)
    Go(...) or Stop       ->

A case with a task gets one Answer in place of Ready, and ends. The trial may answer
Failed at any point.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, Union

from .case import Case
from .loaders.loader import Layout
from .settings import Settings
from .timeline.marks import Chunk, Go


@dataclass(frozen=True)
class Import:
    """A framework's import, with what the user's code had changed before it."""

    module: str
    env: dict[str, str | None] = field(default_factory=dict)
    sys_path: tuple[str, ...] = ()


@dataclass(frozen=True)
class Start:
    case: Case
    # Imports that the fork server has made or tried. None: never ask the fork server for one.
    preloaded: tuple[Import, ...] | None
    scratch_folder: str
    # Whether to ask for another fork server when the case imports under other variables.
    match_env: bool = True


@dataclass(frozen=True)
class Pause:
    pass


@dataclass(frozen=True)
class Stop:
    pass


@dataclass(frozen=True)
class Importing:
    module: str


@dataclass(frozen=True)
class Imported:
    pass


@dataclass(frozen=True)
class NeedsImport:
    """The trial is to start again, so that its fork server can make this import once for all."""

    needed: Import


@dataclass(frozen=True)
class Modules:
    """Where a trial's code comes from."""

    search_path: tuple[str, ...] = ()
    # The file of each outermost module that it has loaded, but for the standard library's.
    files: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Ready:
    kind: str
    layout: Layout
    restartable: bool
    setup_seconds: float
    node: str
    versions: dict[str, str] = field(default_factory=dict)
    allocator: str | None = None
    facts: Settings = field(default_factory=dict)
    modules: Modules = field(default_factory=Modules)


@dataclass(frozen=True)
class Answer:
    """What a case's task has returned."""

    value: Any


@dataclass(frozen=True)
class Failed:
    reason: str
    # The name of a class in `feedrate.agent.errors` if the whole command should stop, else None.
    error: str | None = None
    # The source could not be unpickled, so it can only run inline.
    unsendable: bool = False
    # Where the reason is a traceback: the error itself.
    summary: str | None = None
    lacks_module: bool = False


@dataclass(frozen=True)
class Finished:
    """In place of exiting, which could cut off a write in another thread. It waits to be killed."""


Order = Union[Start, Go, Pause, Stop]
Report = Union[Importing, Imported, NeedsImport, Ready, Chunk, Answer, Failed, Finished]


@dataclass(frozen=True)
class Hello:
    """A fork server's first words."""

    version: str
    pid: int
    allocator: str | None
    can_fork: bool


@dataclass(frozen=True)
class Preload:
    needed: Import


@dataclass(frozen=True)
class Launch:
    """Start a trial on the socket that follows this message."""

    # An interpreter is for a system where forking is unsafe, and a thread for a script where it is.
    within: Literal["fork", "interpreter", "thread"]


@dataclass(frozen=True)
class Reap:
    pid: int


@dataclass(frozen=True)
class Done:
    """The process id after Launch, the exit code after Reap, 0 after Preload."""

    number: int


ServerOrder = Union[Preload, Launch, Reap]
ServerReport = Union[Hello, Done]
