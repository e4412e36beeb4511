"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.diagnosis.record_check import RecordCheck as Checker
from feedrate.diagnosis.record_check import Same as Same
from feedrate.diagnosis.record_check import Different as Different
from feedrate.diagnosis.record_check import NotChecked as NotChecked
from feedrate.diagnosis.record_check import PREFIX_SHARE as PREFIX_SHARE
__all__ = ['Checker', 'Same', 'Different', 'NotChecked', 'PREFIX_SHARE']
