"""Get one trial run: in a local process, or inline."""
