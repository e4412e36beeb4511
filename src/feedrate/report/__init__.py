"""Draw a Run, a file per output."""
