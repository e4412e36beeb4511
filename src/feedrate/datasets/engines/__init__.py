"""The ways to read a dataset. None imports its framework until it is started."""
