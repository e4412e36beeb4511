"""WebDataset tar files, read as streams and never extracted."""
