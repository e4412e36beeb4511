"""FORWARD"""
# ruff: noqa
# fmt: off
from feedrate.timing.caches import SLOW_FIRST_EPOCH as SLOW_FIRST_EPOCH
from feedrate.timing.caches import alike as alike
from feedrate.timing.caches import gain as gain
from feedrate.timing.caches import _times_as_fast as _times_as_fast
__all__ = ['SLOW_FIRST_EPOCH', 'alike', 'gain', '_times_as_fast']
