"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.traces.xplane import write_profile as write_profile
from feedrate.traces.xplane import _bytes as _bytes
from feedrate.traces.xplane import _repeated as _repeated
from feedrate.traces.xplane import _as_varint as _as_varint
__all__ = ['write_profile', '_bytes', '_repeated', '_as_varint']
