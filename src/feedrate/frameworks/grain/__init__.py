"""All that is specific to Grain."""
