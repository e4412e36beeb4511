"""FORWARD"""

# ruff: noqa
# fmt: off
from .record_check.digest import EpochDigest as EpochDigest
from .record_check.digest import Digest as Digest
__all__ = ['EpochDigest', 'Digest']
