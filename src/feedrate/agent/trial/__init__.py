"""A trial's process: how it is started, loads the user's code, and ends."""
