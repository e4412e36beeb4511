"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.timing.pilot import ShortPilot as ShortPilot
from feedrate.timing.trial_plan import plan_short as plan_short
from feedrate.timing.trial_plan import BIAS_SHARE as BIAS_SHARE
from feedrate.timing.trial_plan import COLLAPSE_FACTOR as COLLAPSE_FACTOR
__all__ = ['ShortPilot', 'plan_short', 'BIAS_SHARE', 'COLLAPSE_FACTOR']
