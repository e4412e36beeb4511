"""TEMPORARY: delete this folder once api/generate.py uses formats.table.samples()."""
