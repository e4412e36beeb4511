"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.datasets.synthetic import CLASSES as CLASSES
from feedrate.datasets.synthetic import _GRID as _GRID
from feedrate.datasets.synthetic import _NOISE_LEVELS as _NOISE_LEVELS
from feedrate.datasets.synthetic import JPEG_QUALITY as JPEG_QUALITY
from feedrate.datasets.synthetic import _SUB_FILTER as _SUB_FILTER
from feedrate.datasets.synthetic import _RGB as _RGB
from feedrate.datasets.synthetic import Plan as Plan
from feedrate.datasets.synthetic import _png as _png
from feedrate.datasets.synthetic import groups as groups
__all__ = ['CLASSES', '_GRID', '_NOISE_LEVELS', 'JPEG_QUALITY', '_SUB_FILTER', '_RGB', 'Plan', '_png', 'groups']
