"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.datasets.format import survey as survey
from feedrate.datasets.format import count_records as count_records
__all__ = ['survey', 'count_records']
