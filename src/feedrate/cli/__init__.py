"""The command line: parse arguments, call one library function, choose the exit code."""
