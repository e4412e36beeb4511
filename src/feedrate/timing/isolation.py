"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.timing.experiment import run_anywhere as run_anywhere
__all__ = ["run_anywhere"]
