"""FORWARD"""
# ruff: noqa
# fmt: off
from feedrate.model.rows import labels_of as labels_of
__all__ = ['labels_of']
