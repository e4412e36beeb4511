"""FORWARD"""
# ruff: noqa
# fmt: off
from feedrate.timing.pauses import STRETCHES as STRETCHES
from feedrate.timing.pauses import PAUSE_FACTOR as PAUSE_FACTOR
from feedrate.timing.pauses import NEAR_SHARE as NEAR_SHARE
from feedrate.timing.pauses import LIKE_SHARE as LIKE_SHARE
from feedrate.timing.pauses import Pauses as Pauses
from feedrate.timing.pauses import _Pause as _Pause
from feedrate.timing.pauses import rare_wait_seconds as rare_wait_seconds
from feedrate.timing.pauses import find_pauses as find_pauses
from feedrate.timing.pauses import _pauses as _pauses
from feedrate.timing.pauses import _warms_up as _warms_up
from feedrate.timing.pauses import _counted as _counted
__all__ = ['STRETCHES', 'PAUSE_FACTOR', 'NEAR_SHARE', 'LIKE_SHARE', 'Pauses', '_Pause', 'rare_wait_seconds', 'find_pauses', '_pauses', '_warms_up', '_counted']
