"""Whether a candidate beats a baseline: two sources, two checkouts or two saved runs."""
