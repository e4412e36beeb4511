"""Watch the loaders of a script from inside its process, and change nothing that it does.

`startup/sitecustomize.py` waits for the script to import a library of loaders, and then calls
`entry`, which has that library's `Loader` name the methods to time. `wrappers` times them. Each of
the script's loaders becomes a `Watched` of the process's `Session`. It writes a row for every item
to a `Ring` in the folder that `FEEDRATE_WATCH` names, and its facts to a JSON file beside it. All
statistics are left to the process that reads them.
"""
