"""What a diagnosis is asked, beyond its case."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from feedrate.model.dataset import DatasetInfo
from feedrate.model.result import Result
from feedrate.model.run import Machine


@dataclass(frozen=True, kw_only=True)
class Brief:
    budget_seconds: float
    machine: Machine
    most_memory_bytes: int | None = None
    accelerators: int | None = None
    # A step that is given for each record, and so depends on the pipeline's batch size.
    record_step_seconds: float | None = None
    # The loader as a script used it, where the trials are to emulate that script's step.
    script: Result | None = None
    dataset: DatasetInfo | None = None
    dataset_records: int | None = None
    # Each allocator to try, with the text that starts a command under it.
    allocators: Mapping[str, str] = field(default_factory=dict)
    # False where trials share one process, whose thread pools must stay as they are.
    is_isolated: bool = True
