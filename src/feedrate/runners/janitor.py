"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.runners.supervisor import scratch_folder as scratch_folder
__all__ = ['scratch_folder']
