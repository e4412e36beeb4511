"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.diagnosis.baseline import emulation_doubt as doubt
__all__ = ['doubt']
