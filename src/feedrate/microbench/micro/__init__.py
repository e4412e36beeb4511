"""The time of one call."""
