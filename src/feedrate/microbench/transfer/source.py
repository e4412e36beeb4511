"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.microbench.transfer.transfer_trial import TransferSource as TransferSource
__all__ = ['TransferSource']
