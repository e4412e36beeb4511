"""The causes that feedrate can name. docs/causes.md describes each."""

from collections.abc import Callable

from feedrate.diagnosis.causes import (
    allocator,
    blocking_io,
    cpu_limit,
    decompression,
    duplicate_records,
    gil_bound,
    heavy_field,
    large_row_groups,
    memory_growth,
    no_overlap,
    oversubscription,
    per_record_work,
    repeated_work,
    serial_stage,
    shared_memory,
    shuffle_fill,
    slow_code,
    small_files,
    straggler,
    worker_restart,
    worker_transfer,
)
from feedrate.diagnosis.evidence import Evidence
from feedrate.diagnosis.suspect import Suspect

CAUSES: tuple[Callable[[Evidence], Suspect | None], ...] = (
    allocator.suspect,
    blocking_io.suspect,
    cpu_limit.suspect,
    decompression.suspect,
    duplicate_records.suspect,
    gil_bound.suspect,
    heavy_field.suspect,
    large_row_groups.suspect,
    memory_growth.suspect,
    no_overlap.suspect,
    oversubscription.suspect,
    per_record_work.suspect,
    repeated_work.suspect,
    serial_stage.suspect,
    shared_memory.suspect,
    shuffle_fill.suspect,
    slow_code.suspect,
    small_files.suspect,
    straggler.suspect,
    worker_restart.suspect,
    worker_transfer.suspect,
)
