"""Load the profiler from the path in the first argument, under another name."""

import importlib
import importlib.util
import sys


def load():
    spec = importlib.util.spec_from_file_location("elsewhere", sys.argv[1])
    sys.modules["elsewhere"] = importlib.util.module_from_spec(spec)
    return importlib.import_module("elsewhere.profiler.profiler")
