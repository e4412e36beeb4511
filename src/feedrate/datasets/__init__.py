"""Find, read and generate data, a file per format."""
