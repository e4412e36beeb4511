"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.timing.pairing import memory_change_bytes as memory_change_bytes
__all__ = ['memory_change_bytes']
