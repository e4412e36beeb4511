"""FORWARD"""

# ruff: noqa
# fmt: off
from ..op_profile import KIND as KIND
from ..op_profile import profile as profile
__all__ = ['KIND', 'profile']
