"""FORWARD"""

# ruff: noqa
# fmt: off
# mypy: ignore-errors
from feedrate.cluster.cluster_sweep import Link as Link
__all__ = ["Link"]
