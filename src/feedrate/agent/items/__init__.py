"""Count, size and finish the items that a loader yields."""
