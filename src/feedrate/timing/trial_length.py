"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.timing.pilot import Pilot as Pilot
from feedrate.timing.pilot import COVER_SHARE as COVER_SHARE
from feedrate.timing.trial_plan import Plan as Plan
from feedrate.timing.trial_plan import plan_next as plan_next
from feedrate.timing.trial_plan import REPLAY_TOLERANCE as REPLAY_TOLERANCE
__all__ = ['Pilot', 'COVER_SHARE', 'Plan', 'plan_next', 'REPLAY_TOLERANCE']
