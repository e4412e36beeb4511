"""From a pipeline to proven findings. `investigation` goes through these in order:

baseline          how fast the pipeline is as it stands, and whether the step waits for it
pipeline_profile  where its time goes
evidence          those measurements, as the shares that causes reason in
causes            a file for each, which gives a `candidates.Candidate` with its `fixes`
search            short trials of the fixes, keeping what helps
record_check      whether a change keeps the records
proof             the best change against the baseline, in fresh pairs
findings          the candidates as the experiments leave them

All of them run their trials through `trials`, out of one budget.
"""
