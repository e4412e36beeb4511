"""Find, describe, read and generate datasets, and time them through an engine."""
