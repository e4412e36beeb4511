"""From evidence to proven findings."""
