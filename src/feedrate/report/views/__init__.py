"""A view for each kind of run. Its `document` says all that any output says of such a run."""
