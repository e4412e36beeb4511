"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.timing.experiment import EVERY_SECONDS as EVERY_SECONDS
__all__ = ["EVERY_SECONDS"]
