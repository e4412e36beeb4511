"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.timing.missed_pauses import unmet_wait_seconds as unmet_wait_seconds
__all__ = ['unmet_wait_seconds']
