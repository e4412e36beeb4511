"""FORWARD"""

# ruff: noqa
# fmt: off
from .meter import finisher_for as finisher_for
from .meter import lazy_type as lazy_type
from .meter import _finish as _finish
from .meter import _action as _action
from .meter import _is_mapped as _is_mapped
from .meter import _touch_pages as _touch_pages
__all__ = ['finisher_for', 'lazy_type', '_finish', '_action', '_is_mapped', '_touch_pages']
