"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.cluster.cluster_runner import JOIN_LIMIT_SECONDS as JOIN_LIMIT_SECONDS
from feedrate.cluster.cluster_runner import EXIT_LIMIT_SECONDS as EXIT_LIMIT_SECONDS
from feedrate.cluster.cluster_runner import SILENCE_LIMIT_SECONDS as SILENCE_LIMIT_SECONDS
from feedrate.cluster.cluster_runner import _BOOT as _BOOT
from feedrate.cluster.cluster_runner import _VARIABLES as _VARIABLES
from feedrate.cluster.cluster_runner import Link as Link
__all__ = ['JOIN_LIMIT_SECONDS', 'EXIT_LIMIT_SECONDS', 'SILENCE_LIMIT_SECONDS', '_BOOT', '_VARIABLES', 'Link']
