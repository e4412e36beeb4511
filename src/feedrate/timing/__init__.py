"""Which trials to run, and when to stop."""
