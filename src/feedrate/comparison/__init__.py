"""Whether a candidate beats a baseline: two sources, two checkouts or two saved runs.

`sides` makes the pairs of cases, `checkouts` sees that each imports its own code, and `live` times
them. `saved` matches the cases of two runs. Both ask `confounders` what else is in a speed-up.
"""
