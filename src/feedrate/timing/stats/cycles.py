"""FORWARD"""
# ruff: noqa
# fmt: off
from feedrate.timing.steady_state import SHORTEST_WAIT_SHARE as SHORTEST_WAIT_SHARE
from feedrate.timing.steady_state import SPACING_TOLERANCE as SPACING_TOLERANCE
from feedrate.timing.steady_state import cycle_points as cycle_points
from feedrate.timing.steady_state import _regular_tail as _regular_tail
from feedrate.timing.steady_state import _mean_gap_seconds as _mean_gap_seconds
__all__ = ['SHORTEST_WAIT_SHARE', 'SPACING_TOLERANCE', 'cycle_points', '_regular_tail', '_mean_gap_seconds']
