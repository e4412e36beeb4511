"""FORWARD"""

# ruff: noqa
# fmt: off
from .trace_task import TRIAL as TRIAL
from .trace_task import SpanLog as SpanLog
__all__ = ['TRIAL', 'SpanLog']
