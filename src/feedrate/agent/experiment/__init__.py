"""Experiments inside a running job, whose model still gets its own batches in their own order.

`taps` sits between the script's loop and its loaders. Between two steps it takes `orders` from the
controller, and runs `blocks` of steps. `read_ahead` keeps the queue that those are fed from, and
`position` hides it from checkpoints. `candidate_loaders` are what the steps wait for, in `forks`
and under `isolation` where the library allows. `reach` finds the state of a loader that any of this
could disturb, `draws` its random generators, and `signals` keeps the script's handlers working.
"""
