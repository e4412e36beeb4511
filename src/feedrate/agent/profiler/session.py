"""FORWARD"""

# ruff: noqa
# fmt: off
from .profiler import Profiler as Probe
from .state import OFF as OFF
from .state import TIMING as TIMING
__all__ = ['Probe', 'OFF', 'TIMING']
