"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.datasets.options import Shuffling as Shuffling
__all__ = ['Shuffling']
