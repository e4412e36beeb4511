"""FORWARD"""

# ruff: noqa
# fmt: off
from .loader_settings import is_indexed as is_indexed
from .loader_settings import can_fetch_batches as can_fetch_batches
from .loader_settings import fetching_batches as fetching_batches
from .loader_settings import cached as cached
from .loader_settings import _BatchIndexed as _BatchIndexed
from .loader_settings import CappedStart as CappedStart
__all__ = ['is_indexed', 'can_fetch_batches', 'fetching_batches', 'cached', '_BatchIndexed', 'CappedStart']
