"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.timing.repetition import with_budget_as_remedy as within_budget
__all__ = ['within_budget']
