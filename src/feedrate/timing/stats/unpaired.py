"""FORWARD"""
# ruff: noqa
# fmt: off
from feedrate.timing.intervals import _MANY_TRIALS as _MANY_TRIALS
from feedrate.timing.intervals import unpaired_speedup as unpaired_speedup
__all__ = ['_MANY_TRIALS', 'unpaired_speedup']
