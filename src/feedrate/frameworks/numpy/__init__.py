"""NumPy, the yardstick."""
