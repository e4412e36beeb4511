"""FORWARD"""
# ruff: noqa
# fmt: off
from feedrate.timing.intervals import FALSE_ALARM_RATE as FALSE_ALARM_RATE
from feedrate.timing.intervals import EFFECT_VARIANCE as EFFECT_VARIANCE
from feedrate.timing.intervals import anytime_quantile as anytime_quantile
from feedrate.timing.intervals import fewest_pairs as fewest_pairs
from feedrate.timing.intervals import paired_speedup as paired_speedup
__all__ = ['FALSE_ALARM_RATE', 'EFFECT_VARIANCE', 'anytime_quantile', 'fewest_pairs', 'paired_speedup']
