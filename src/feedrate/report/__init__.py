"""A view for each kind of run builds a Document, and a renderer for each output sets it out."""

from feedrate.model import notebook
from feedrate.report import formats

# TEMPORARY: these two imports and this line belong in feedrate/__init__.py.
notebook.renderer = formats.notebook_cell
