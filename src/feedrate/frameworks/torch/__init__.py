"""All that is specific to PyTorch."""
