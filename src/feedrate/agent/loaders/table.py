"""FORWARD"""

# ruff: noqa
# fmt: off
from .framework import framework_of as adapter_for_value
from .framework import loaded_frameworks as loaded_adapters
from .libraries import FRAMEWORKS as FRAMEWORKS
from .libraries import PRELOADABLE as PRELOADABLE
from .loader import library_loader as adapter_for_pipeline
from .pipeline import sparing_caches as sparing_caches
__all__ = ['adapter_for_value', 'loaded_adapters', 'FRAMEWORKS', 'PRELOADABLE', 'adapter_for_pipeline', 'sparing_caches']
