"""All that one command produced."""

from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any, Literal

from feedrate.agent.errors import UsageError
from feedrate.model import notebook, rows
from feedrate.model.cluster import Cluster
from feedrate.model.comparison import Compared, Comparison
from feedrate.model.dataset import DatasetInfo
from feedrate.model.diagnosis import Diagnosis
from feedrate.model.result import Result
from feedrate.model.trace import TraceSummary

FORMAT = "feedrate-run"
FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Machine:
    host: str
    system: str
    cpu: str | None
    visible_cores: int
    affinity_cores: int | None
    quota_cores: float | None
    usable_cores: float
    memory_bytes: int
    memory_limit_bytes: int | None
    # These two are what the trials saw, which `--python` and `--env` can change.
    allocator: str | None
    versions: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Run:
    """The outcome of a command, with the same fields as its run file."""

    format: Literal["feedrate-run"] = "feedrate-run"
    version: int = FORMAT_VERSION
    command: list[str]
    started: str = ""
    interrupted: bool = False
    # None only for a file that another program wrote without these facts.
    machine: Machine | None = None
    results: list[Result] | None = None
    dataset: DatasetInfo | None = None
    diagnosis: Diagnosis | None = None
    comparisons: list[Comparison] | None = None
    compared: Compared | None = None
    trace: TraceSummary | None = None
    cluster: Cluster | None = None

    def rows(self) -> list[dict[str, Any]]:
        """A flat dict for each result, as in `pandas.DataFrame(run.rows())`.

        A run without results gives its trace's top operations, or its dataset's fields.
        """
        if self.results is not None:
            return rows.of_results(self.results, self.comparisons or ())
        return rows.flat(
            self.trace.top if self.trace else self.dataset.fields if self.dataset else ()
        )

    def _repr_html_(self) -> str | None:
        return notebook.renderer(self) if notebook.renderer else None


def timestamp() -> str:
    """As a run's `started` has it."""
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, carrying what had been finished."""

    def __init__(self, run: Run) -> None:
        super().__init__()
        self.run = run


class UnsavedRunError(UsageError):
    """The command could not finish, or could not save a file. What was finished is still here."""

    def __init__(self, message: str, run: Run) -> None:
        super().__init__(message)
        self.run = run
