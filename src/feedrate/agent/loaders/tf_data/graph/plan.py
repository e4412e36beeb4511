"""FORWARD"""

# ruff: noqa
# fmt: off
from ..op_graph import CANNOT_OPEN as CANNOT_OPEN
__all__ = ['CANNOT_OPEN']
