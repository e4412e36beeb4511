"""FORWARD"""

# ruff: noqa
# fmt: off
from .stage_settings import read as read
from .stage_settings import apply as apply
from .stage_settings import rewrite_of as rewrite_of
__all__ = ['read', 'apply', 'rewrite_of']
