"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.timing.pairing import Pairing as Pairing
__all__ = ['Pairing']
