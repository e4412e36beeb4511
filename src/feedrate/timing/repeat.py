"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.timing.goal import Goal as Goal
from feedrate.timing.goal import MOST_TRIALS as MOST_TRIALS
from feedrate.timing.repetition import Repetition as Repetition
__all__ = ['Goal', 'MOST_TRIALS', 'Repetition']
