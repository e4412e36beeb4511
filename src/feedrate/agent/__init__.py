"""All that runs beside the user's code. It needs only the standard library and the loader's own.

A training environment has no feedrate in it, so this package is also loaded by its path, under
another name. Hence its imports are relative, and it runs on Python 3.9.
"""
