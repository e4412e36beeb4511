"""A file for each cause, with the evidence for it and what to try, and a line in `table`.

Each has `candidate(evidence)`, which gives a `Candidate` or None. A `LEAST_SHARE` is how much of
the cost a cause has to explain to be named. A threshold that is not derived from something else
is a judgement, checked only against the pipelines of benchmarks/diagnosis.
"""
