"""Whether a candidate beats a baseline: two sources, checkouts, training commands or saved runs.

`sides` makes the pairs of cases, `checkouts` sees that each imports its own code, and `live` times
them. `commands` runs two commands in turns, each by `command_run`, and `job_rate` gives their
rates. `saved` matches the cases of two runs. `records` says whether the sides deliver the same, and
`confounders` what else is in a speed-up.
"""
