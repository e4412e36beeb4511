"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.diagnosis.digests import match as match
from feedrate.diagnosis.digests import rows as rows
from feedrate.diagnosis.digests import repeated_share as repeated_share
from feedrate.diagnosis.digests import distinct as distinct
from feedrate.diagnosis.digests import is_whole as is_whole
__all__ = ['match', 'rows', 'repeated_share', 'distinct', 'is_whole']
