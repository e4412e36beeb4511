"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.datasets.options import shuffling as shuffling
__all__ = ['shuffling']
