"""FORWARD"""

# ruff: noqa
# fmt: off
from .stage_tunables import tunables as tunables
__all__ = ['tunables']
