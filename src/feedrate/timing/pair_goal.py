"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.timing.pairing import PairGoal as PairGoal
from feedrate.timing.pairing import SIDE_COVER_SHARE as COVER_SHARE
__all__ = ['PairGoal', 'COVER_SHARE']
