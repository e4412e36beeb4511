"""Build the iterator that a case names."""
