"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.microbench.micro.functions import in_calls as in_calls
__all__ = ['in_calls']
