"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.report.views.micro import conclusions as conclusion
__all__ = ['conclusion']
