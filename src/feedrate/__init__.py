"""feedrate."""
