"""FORWARD"""
# ruff: noqa
# fmt: off
from feedrate.timing.intervals import DEFAULT_MARGIN as DEFAULT_MARGIN
from feedrate.timing.intervals import verdict as verdict
from feedrate.timing.intervals import gate as gate
__all__ = ['DEFAULT_MARGIN', 'verdict', 'gate']
