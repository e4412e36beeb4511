"""How a task gets its workload, in a trial's process or inline."""

from collections.abc import Callable
from typing import TypeAlias

from feedrate.model.case import Case
from feedrate.workloads.workload import Workload

Build: TypeAlias = Callable[[Case], Workload]
