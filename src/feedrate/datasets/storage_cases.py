"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.datasets.levels import COUNTED_BYTES as COUNTED_BYTES
from feedrate.datasets.levels import count as count
__all__ = ['COUNTED_BYTES', 'count']
