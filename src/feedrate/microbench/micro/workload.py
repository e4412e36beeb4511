"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.microbench.micro.micro_trial import DispatchSource as DispatchSource
from feedrate.microbench.micro.micro_trial import MicroSource as MicroSource
from feedrate.microbench.micro.micro_trial import of_function as of_function
__all__ = ['DispatchSource', 'MicroSource', 'of_function']
