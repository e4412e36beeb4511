"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.cluster.rank_groups import RankGroup as Gang
__all__ = ['Gang']
