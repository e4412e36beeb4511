"""A file or a folder for each library of loaders."""
