"""Experiments inside a running job, whose model still gets its own batches in their own order.

`taps` sits between the script's loop and its loaders. Between two steps it takes `orders` from the
controller, and runs `blocks` of steps. `read_ahead` keeps the queue that those are fed from,
`candidate_loaders` are what they wait for, and `forks` run the loader's code out of harm's way.
`reach` finds the state of a loader that any of this could disturb.
"""
