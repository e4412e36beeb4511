"""The formats that are read: a file or a folder each, and a line each in `table.py`."""
