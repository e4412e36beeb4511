"""FORWARD"""

# ruff: noqa
# fmt: off
from .rewrite_check import for_checking as for_checking
from .rewrite_check import note_randomness as note_randomness
__all__ = ['for_checking', 'note_randomness']
