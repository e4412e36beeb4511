"""Keras's PyDataset."""

from .loader import Loader

LOADER = Loader()
