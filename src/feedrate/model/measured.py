"""What a command's work has found, and how it ended, before that is made into a Run."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from feedrate.agent.errors import FeedrateError
from feedrate.agent.messages import Ready
from feedrate.model.cluster import Cluster
from feedrate.model.comparison import Comparison
from feedrate.model.dataset import DatasetInfo
from feedrate.model.diagnosis import Diagnosis
from feedrate.model.patch import NOTHING_PROVEN, Patch
from feedrate.model.result import Result
from feedrate.model.trace import TraceSummary

# Warnings that become an error once the run has been saved: an error ended the command before all
# of its trials had run, and the file of `--trace` could not be made.
UNFINISHED = "unfinished"
NO_TRACE = "no-trace"


@dataclass
class Ending:
    """How a command's trials came to an end."""

    interrupted: bool = False
    # Such as damage in a file, or a bad value, that only a later trial met.
    error: FeedrateError | None = None

    @property
    def is_early(self) -> bool:
        return self.interrupted or self.error is not None

    @contextlib.contextmanager
    def noted(self) -> Iterator[None]:
        """What is caught here is raised again once the run has been saved."""
        try:
            yield
        except KeyboardInterrupt:
            self.interrupted = True
        except FeedrateError as error:
            self.error = error


@dataclass(frozen=True)
class Measured:
    """With the command and the machine, it makes a Run."""

    results: list[Result] | None = None
    # What the trials said of their processes.
    ready: Ready | None = None
    ending: Ending = field(default_factory=Ending)
    dataset: DatasetInfo | None = None
    diagnosis: Diagnosis | None = None
    comparisons: list[Comparison] | None = None
    trace: TraceSummary | None = None
    cluster: Cluster | None = None
    patch: Patch = NOTHING_PROVEN
