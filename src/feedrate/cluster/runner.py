"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.cluster.cluster_runner import ClusterRunner as ClusterRunner
from feedrate.cluster.cluster_runner import RemoteTrial as RemoteTrial
__all__ = ['ClusterRunner', 'RemoteTrial']
