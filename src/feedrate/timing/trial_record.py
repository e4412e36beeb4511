"""FORWARD"""
# ruff: noqa
# fmt: off
from feedrate.timing.recording import SERIES_POINTS as SERIES_POINTS
from feedrate.timing.recording import SHORTEST_COUNTED_SECONDS as SHORTEST_COUNTED_SECONDS
from feedrate.timing.recording import trial_record as trial_record
from feedrate.timing.recording import per_second as per_second
from feedrate.timing.recording import _origin_seconds as _origin_seconds
from feedrate.timing.recording import _all_series as _all_series
from feedrate.timing.recording import thinned_series as thinned_series
__all__ = ['SERIES_POINTS', 'SHORTEST_COUNTED_SECONDS', 'trial_record', 'per_second', '_origin_seconds', '_all_series', 'thinned_series']
