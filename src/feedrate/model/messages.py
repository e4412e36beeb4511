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

from typing import Literal, TypeAlias

from msgspec import Struct

from feedrate.model.case import Case, Settings
from feedrate.model.digest import Digest
from feedrate.model.profile import Profile
from feedrate.model.spans import Activity

RecordsRule: TypeAlias = Literal["option", "declared-batching", "first-dimension", "one-per-item"]


class Import(Struct, frozen=True):
    """A framework's import, with what the user's code had changed before it."""

    module: str
    env: dict[str, str | None] = {}
    sys_path: tuple[str, ...] = ()


class Start(Struct, frozen=True, tag=True):
    case: Case
    # Imports that the parent has made or tried. None: never ask the parent for one.
    preloaded: tuple[Import, ...] | None
    scratch_folder: str
    # Whether to ask for another parent when the case imports under other variables.
    match_env: bool = True


class Length(Struct, frozen=True):
    """How far to run. The first limit reached ends the run; with none, only Pause does."""

    # Counted from the first item.
    seconds: float | None = None
    items: int | None = None
    epochs: int | None = None


class Go(Struct, frozen=True, tag=True):
    length: Length
    tick_seconds: float
    # Abandon the current epoch and begin a new timeline. Otherwise the timeline goes on from
    # where it paused, without the paused time.
    restart: bool = False
    # For a slice of a pair: keep the loop's thread on this of the process's cores, counting round.
    core: int | None = None


class Pause(Struct, frozen=True, tag=True):
    pass


class Stop(Struct, frozen=True, tag=True):
    pass


class Importing(Struct, frozen=True, tag=True):
    module: str


class Imported(Struct, frozen=True, tag=True):
    pass


class NeedsImport(Struct, frozen=True, tag=True):
    """The trial is to start again, so that its parent can make this import once for all."""

    needed: Import


class Layout(Struct, frozen=True):
    """What a pipeline declares about its epochs before it is run."""

    epoch_items: int | None = None
    epoch_records: int | None = None
    endless: bool = False
    # Its first epoch fills a cache, and so says nothing about the later ones.
    caches: bool = False
    cached_records: int | None = None
    # The size of its shuffle buffer.
    buffer_records: int = 0


class Modules(Struct, frozen=True):
    """Where a trial's code comes from."""

    search_path: tuple[str, ...] = ()
    # The file of each outermost module that it has loaded, but for the standard library's.
    files: dict[str, str] = {}


class Ready(Struct, frozen=True, tag=True):
    kind: str
    layout: Layout
    restartable: bool
    setup_seconds: float
    node: str
    versions: dict[str, str] = {}
    allocator: str | None = None
    facts: Settings = {}
    # Its last chunk comes only once what it delivered has been found right.
    verifies: bool = False
    modules: Modules = Modules()


class Chunk(Struct, frozen=True, tag=True):
    """What the timing loop saw during one tick. `stats.timeline` describes the arrays."""

    # The timeline's zero on `time.perf_counter`, which all processes of one machine share.
    origin_seconds: float
    marks: bytes
    epoch_ends: bytes
    waits: bytes
    restart_waits_seconds: list[float]
    # Weighted totals over the items that were sized; their ratio is bytes per record.
    sized_bytes: float
    sized_records: float
    records_rule: RecordsRule | None
    # Why the sizes cannot be trusted, if an item held something of unknown size.
    unsized: str | None
    # The name of a type that may do its work only when it is used, if an item held one.
    lazy_type: str | None
    gauges: dict[str, int] = {}
    # The loop thread's time on a core while it took these items, if it never slept meanwhile.
    core_seconds: float | None = None
    last: bool = False
    exhausted: bool = False
    # In the last chunk, from a workload that counts them itself.
    faults_per_item: float | None = None


class Answer(Struct, frozen=True, tag=True):
    """The outcome of a case's task, under the task's own key."""

    profile: Profile | None = None
    digest: Digest | None = None
    activity: Activity | None = None
    names: list[str] | None = None
    # For each process, the samples of each native stack.
    stacks: dict[str, dict[str, int]] | None = None
    # Whose profiler ran, and how long the calls took under it.
    profiler: str | None = None
    seconds: float | None = None


class Failed(Struct, frozen=True, tag=True):
    reason: str
    # The name of a class in `feedrate.errors` if the whole command should stop, else None.
    error: str | None = None
    # The source could not be unpickled, so it can only run inline.
    unsendable: bool = False


class Finished(Struct, frozen=True, tag=True):
    """In place of exiting, which could cut off a write in another thread. It waits to be killed."""


Order: TypeAlias = Start | Go | Pause | Stop
Report: TypeAlias = Importing | Imported | NeedsImport | Ready | Chunk | Answer | Failed | Finished


class Hello(Struct, frozen=True, tag=True):
    """A parent's first words."""

    version: str
    scratch_folder: str
    pid: int
    allocator: str | None = None


class Held(Hello, frozen=True, tag=True):
    """The first words of a script that is held, and serves as a parent."""

    can_fork: bool = False


class Preload(Struct, frozen=True, tag=True):
    needed: Import


class Launch(Struct, frozen=True, tag=True):
    """Start a trial on the socket that follows this message."""

    fork: bool


class Reap(Struct, frozen=True, tag=True):
    pid: int


class Done(Struct, frozen=True, tag=True):
    """The process id after Launch, the exit code after Reap, 0 after Preload."""

    number: int


ParentOrder: TypeAlias = Preload | Launch | Reap
ParentReport: TypeAlias = Hello | Held | Done | Failed
