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

For a training command, `script_diagnosis` chooses the loops and the moments to report:

job_investigation  holds one loop, and goes through the steps above with copies of its loader
job_bench          the verdict, and the search's and the proof's trials, as blocks of its steps
job_shares         from those blocks to the whole job's wall clock and gains
job_run            the Run of all that was watched and found
"""
