"""A view for each kind of run builds a Document, and a renderer for each output sets it out."""
