"""Seeded sample datasets, a file for each format."""
