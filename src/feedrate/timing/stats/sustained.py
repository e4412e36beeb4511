"""FORWARD"""
# ruff: noqa
# fmt: off
from feedrate.timing.steady_state import CLUMP_SECONDS as CLUMP_SECONDS
from feedrate.timing.steady_state import PLAUSIBLE_FACTOR as PLAUSIBLE_FACTOR
from feedrate.timing.steady_state import Sustained as Sustained
from feedrate.timing.steady_state import steady_window as steady_window
from feedrate.timing.steady_state import past_the_buffer as past_the_buffer
from feedrate.timing.steady_state import second_epoch as second_epoch
from feedrate.timing.steady_state import warmup_in_epoch as warmup_in_epoch
from feedrate.timing.steady_state import clump_seconds as clump_seconds
from feedrate.timing.steady_state import follow_seconds as follow_seconds
from feedrate.timing.steady_state import restart_cost_seconds as restart_cost_seconds
from feedrate.timing.steady_state import restart_share as restart_share
__all__ = ['CLUMP_SECONDS', 'PLAUSIBLE_FACTOR', 'Sustained', 'steady_window', 'past_the_buffer', 'second_epoch', 'warmup_in_epoch', 'clump_seconds', 'follow_seconds', 'restart_cost_seconds', 'restart_share']
