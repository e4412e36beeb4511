"""FORWARD"""
# ruff: noqa
# fmt: off
from feedrate.timing.intervals import t_quantile as t_quantile
from feedrate.timing.intervals import rate_estimate as rate_estimate
from feedrate.timing.intervals import scaled as scaled
from feedrate.timing.intervals import ratio as ratio
from feedrate.timing.intervals import half_width_share as half_width_share
from feedrate.timing.intervals import differs_from_zero as differs_from_zero
from feedrate.timing.intervals import clearly_highest as clearly_highest
from feedrate.timing.intervals import weighted_quantile as weighted_quantile
__all__ = ['t_quantile', 'rate_estimate', 'scaled', 'ratio', 'half_width_share', 'differs_from_zero', 'clearly_highest', 'weighted_quantile']
