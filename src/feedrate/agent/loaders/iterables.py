"""FORWARD"""

# ruff: noqa
# fmt: off
from ..hook.entry import is_traced as is_traced
from ..hook.entry import other_fetches as other_fetches
from ..hook.entry import watch_iterable as watch
__all__ = ['is_traced', 'other_fetches', 'watch']
