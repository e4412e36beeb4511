"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.microbench.micro.functions import function_cases as function_cases
from feedrate.microbench.micro.functions import locate as locate
__all__ = ['function_cases', 'locate']
