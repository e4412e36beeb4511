"""Record when each item was asked for and when it came."""
