"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.diagnosis.fixes import Change as Change
__all__ = ['Change']
