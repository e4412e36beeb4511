"""FORWARD"""

# ruff: noqa
# fmt: off
from .stage_costs import rows as rows
__all__ = ['rows']
