"""One library function for each command: arguments in, a Run out.

A function's signature is the one declaration of its command's options (options.py). The command
line reads the signatures even for `--help` and for a completion, so these modules import their
machinery, and even the records of a run, only inside the function.
"""
