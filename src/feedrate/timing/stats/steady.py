"""FORWARD"""
# ruff: noqa
# fmt: off
from feedrate.timing.steady_state import Basis as Basis
from feedrate.timing.steady_state import Doubt as Doubt
from feedrate.timing.steady_state import RESIDUE_SHARE as RESIDUE_SHARE
from feedrate.timing.steady_state import LOOK_AHEAD_SHARE as LOOK_AHEAD_SHARE
from feedrate.timing.steady_state import DRIFT_LIMIT as DRIFT_LIMIT
from feedrate.timing.steady_state import NOISE_DRIFT as NOISE_DRIFT
from feedrate.timing.steady_state import STALL_LIMIT_SHARE as STALL_LIMIT_SHARE
from feedrate.timing.steady_state import SWING_LIMIT_SHARE as SWING_LIMIT_SHARE
from feedrate.timing.steady_state import FEWEST_ITEMS as FEWEST_ITEMS
from feedrate.timing.steady_state import Window as Window
from feedrate.timing.steady_state import window_over_epochs as window_over_epochs
from feedrate.timing.steady_state import window_within_epoch as window_within_epoch
from feedrate.timing.steady_state import window_with_warmup as window_with_warmup
from feedrate.timing.steady_state import _window as _window
from feedrate.timing.steady_state import _end_of_warmup as _end_of_warmup
from feedrate.timing.steady_state import _drift as _drift
from feedrate.timing.steady_state import _ends_differently as _ends_differently
from feedrate.timing.steady_state import _index_at as _index_at
from feedrate.timing.steady_state import _rate as _rate
__all__ = ['Basis', 'Doubt', 'RESIDUE_SHARE', 'LOOK_AHEAD_SHARE', 'DRIFT_LIMIT', 'NOISE_DRIFT', 'STALL_LIMIT_SHARE', 'SWING_LIMIT_SHARE', 'FEWEST_ITEMS', 'Window', 'window_over_epochs', 'window_within_epoch', 'window_with_warmup', '_window', '_end_of_warmup', '_drift', '_ends_differently', '_index_at', '_rate']
