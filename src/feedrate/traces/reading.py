"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.traces.trace_files import PIECE_BYTES as PIECE_BYTES
from feedrate.traces.trace_files import _HEAD_BYTES as _HEAD_BYTES
from feedrate.traces.trace_files import _XPLANE as _XPLANE
from feedrate.traces.trace_files import _XPLANE_SUFFIXES as _XPLANE_SUFFIXES
from feedrate.traces.trace_files import _GZIP_DAMAGE as _GZIP_DAMAGE
from feedrate.traces.trace_files import find as find
from feedrate.traces.trace_files import read as read
from feedrate.traces.trace_files import _read_file as _read_file
from feedrate.traces.trace_files import _seekable as _seekable
from feedrate.traces.trace_files import _text as _text
__all__ = ['PIECE_BYTES', '_HEAD_BYTES', '_XPLANE', '_XPLANE_SUFFIXES', '_GZIP_DAMAGE', 'find', 'read', '_read_file', '_seekable', '_text']
