"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.agent.version import VERSION as VERSION
__all__ = ['VERSION']
