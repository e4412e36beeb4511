"""FORWARD"""
# ruff: noqa
# fmt: off
from feedrate.diagnosis.watched import run_of as run_of
__all__ = ['run_of']
