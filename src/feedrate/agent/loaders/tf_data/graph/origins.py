"""FORWARD"""

# ruff: noqa
# fmt: off
from ..origins import note_origins as note_origins
from ..origins import adding_line as adding_line
__all__ = ['note_origins', 'adding_line']
