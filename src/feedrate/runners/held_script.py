"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.jobs.held_script import THREAD_GRACE_SECONDS as THREAD_GRACE_SECONDS
from feedrate.jobs.held_script import HeldRunner as HeldRunner
from feedrate.jobs.held_script import _HeldTrial as _HeldTrial
from feedrate.jobs.held_script import _closes_soon as _closes_soon
__all__ = ['THREAD_GRACE_SECONDS', 'HeldRunner', '_HeldTrial', '_closes_soon']
