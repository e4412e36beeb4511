"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.diagnosis.trials import Question as Brief
__all__ = ['Brief']
