"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.microbench.frameworks.adapter import MOST_PROFILED_CALLS as MOST_PROFILED_CALLS
__all__ = ['MOST_PROFILED_CALLS']
