"""FORWARD"""
# ruff: noqa
# fmt: off
from feedrate.model.result import WatchedLoop as WatchedLoop
__all__ = ['WatchedLoop']
