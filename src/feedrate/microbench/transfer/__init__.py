"""Passing arrays between a framework and Python."""
