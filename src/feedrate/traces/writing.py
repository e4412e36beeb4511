"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.traces.perfetto import GENERATOR as GENERATOR
from feedrate.traces.perfetto import _TICKS_PER_MICROSECOND as _TICKS_PER_MICROSECOND
from feedrate.traces.perfetto import _SLACK_TICKS as _SLACK_TICKS
from feedrate.traces.perfetto import _LONGEST_NAME as _LONGEST_NAME
from feedrate.traces.perfetto import _START as _START
from feedrate.traces.perfetto import _is_own as _is_own
from feedrate.traces.perfetto import KIND as KIND
from feedrate.traces.perfetto import _Slice as _Slice
from feedrate.traces.perfetto import write as write
from feedrate.traces.perfetto import _Layout as _Layout
from feedrate.traces.perfetto import _fit as _fit
from feedrate.traces.perfetto import _naming as _naming
from feedrate.traces.perfetto import _complete as _complete
from feedrate.traces.perfetto import _start as _start
from feedrate.traces.perfetto import _short as _short
__all__ = ['GENERATOR', '_TICKS_PER_MICROSECOND', '_SLACK_TICKS', '_LONGEST_NAME', '_START', '_is_own', 'KIND', '_Slice', 'write', '_Layout', '_fit', '_naming', '_complete', '_start', '_short']
