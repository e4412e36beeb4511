"""A cause is one file and one line. Nothing else has to know its name."""

from pathlib import Path

CAUSE = """
    from feedrate.diagnosis import fixes
    from feedrate.diagnosis.candidates import Candidate

    def candidate(evidence):
        stage = evidence.top(evidence.blocked_share)
        if stage is None:
            return None
        return Candidate(
            cause="napping",
            nature="pause",
            share=1.0,
            summary="The pipeline naps.",
            evidence=f"{stage.name} does.",
            advice="Let it nap during the step.",
            where=stage.where,
            fixes=fixes.counts(evidence, "prefetch", [3]),
        )
"""
PIPELINE = """
import time

def numbers():
    for number in range(8):
        time.sleep(0.01)
        yield number
"""
ON_THE_FAKE_CLOCK = """
import sys
sys.path.append(sys.argv[1])
from tests.diagnosis.made_up import profile, stage, tunable
from tests.diagnosis.test_investigation import FakeTime, investigate, loader

time, found = FakeTime(), profile(stage(blocked=2e-3), tunables=[tunable("prefetch", "threads")])
first = investigate(time, loader(time), found).diagnosis().findings[0]
print(first.cause, first.settings, round(first.proof.speedup.value), first.proof.data)
"""


def test_a_new_cause_is_found_ranked_proven_saved_and_reported(extended):
    extended.add_file("diagnosis/causes/napping.py", CAUSE)
    extended.add_line("diagnosis/causes/table.py", after="_FILES = (", line='    "napping",')
    (extended.folder / "data.py").write_text(PIPELINE)

    done = extended.feedrate("diagnose", "data.py:numbers", "--budget", "6s", "-o", "run.json")
    assert done.returncode == 0, done.stderr
    assert "1. The pipeline naps." in done.stdout
    assert "napping" in extended.feedrate("report", "run.json", "--format", "markdown").stdout

    # Whether so short a budget is enough for a proof depends on the machine.
    done = extended.python("-c", ON_THE_FAKE_CLOCK, Path(__file__).parents[2])
    assert done.stdout == "napping {'threads': 3} 3 identical\n", done.stderr
