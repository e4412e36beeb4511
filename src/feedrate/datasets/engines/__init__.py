"""The ways to read a dataset, a file each. None imports its framework until it is started."""
