"""Watch the loaders of a script from inside its process, and change nothing that it does.

`startup/sitecustomize.py` loads this package when the script imports a framework. A `for_*` module
then wraps that framework's iterators. Each loader gets a `Loop`, which writes a row for every item
to a `Ring` in the folder that `FEEDRATE_WATCH` names, and its facts to a JSON file beside it. All
statistics are left to the process that reads them.
"""
