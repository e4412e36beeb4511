"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.diagnosis.findings import diagnose_unproven as diagnose_unproven
__all__ = ['diagnose_unproven']
