"""Ray Data's iterators."""

from .loader import Loader

LOADER = Loader()
