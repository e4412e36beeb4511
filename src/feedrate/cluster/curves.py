"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.cluster.totals import WORTHWHILE_GAIN as WORTHWHILE_GAIN
from feedrate.cluster.totals import TELLING_GROWTH as TELLING_GROWTH
from feedrate.cluster.totals import curve as curve
from feedrate.cluster.totals import _knee as _knee
from feedrate.cluster.totals import _plateau_rate as _plateau_rate
from feedrate.cluster.totals import _accelerators as _accelerators
__all__ = ['WORTHWHILE_GAIN', 'TELLING_GROWTH', 'curve', '_knee', '_plateau_rate', '_accelerators']
