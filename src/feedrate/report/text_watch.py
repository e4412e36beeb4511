"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.report.views.watch import summary as summary
__all__ = ['summary']
