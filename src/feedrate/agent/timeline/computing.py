"""FORWARD"""

# ruff: noqa
# fmt: off
from .emulated_step import _BLOCK as _BLOCK
from .emulated_step import compute as compute
from .emulated_step import _spin as _spin
__all__ = ['_BLOCK', 'compute', '_spin']
