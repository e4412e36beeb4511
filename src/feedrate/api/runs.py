"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.api.invocation import hand_over as hand_over
from feedrate.api.invocation import now as now
from feedrate.model.values import process as process
from feedrate.model.measured import UNFINISHED as UNFINISHED
from feedrate.model.measured import NO_TRACE as NO_TRACE
__all__ = ["NO_TRACE", "UNFINISHED", "hand_over", "now", "process"]
