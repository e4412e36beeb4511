"""A file for each cause. Each has `suspect(evidence)`, which gives a `Suspect` or None."""
