"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.diagnosis.trials import Trials as Lab
from feedrate.diagnosis.trials import UnansweredError as UnansweredError
__all__ = ['Lab', 'UnansweredError']
