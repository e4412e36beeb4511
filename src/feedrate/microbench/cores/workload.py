"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.microbench.cores.cores_trial import ConfinedSource as ConfinedSource
from feedrate.microbench.cores.cores_trial import ProductSource as ProductSource
__all__ = ['ConfinedSource', 'ProductSource']
