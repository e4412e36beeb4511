"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.timing.tracer import SECONDS as SECONDS
from feedrate.timing.tracer import _activity as _activity
__all__ = ["SECONDS", "_activity"]
