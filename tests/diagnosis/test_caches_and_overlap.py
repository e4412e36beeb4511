"""When `repeated-work` and `no-overlap` are named, on made-up evidence."""

from dataclasses import replace

import pytest

from feedrate.diagnosis import findings, fixes
from feedrate.diagnosis.causes import no_overlap, repeated_work
from feedrate.diagnosis.search import Outcome
from tests.diagnosis.made_up import evidence, profile, stage, tunable

POOL = {"runs_in": "threads", "parallelism": 4}


def step(name, cpu, size_bytes=1e4, calls=400):
    figures = {"calls_per_record": 1.0, "output_bytes_per_record": size_bytes}
    return stage(name, "transform", cpu, repeated_calls=calls, **figures, **POOL)


def cache(*names):
    return tunable("cache", to=names[-1], stages=names)


def repeated(*stages, tunables=(), epoch_records=None):
    found = evidence(profile(*stages, tunables=tunables), result={"epoch_records": epoch_records})
    return found, repeated_work.candidate(found)


@pytest.mark.parametrize("epoch_records", [None, 10**9])
def test_a_cache_holds_one_pass_however_long_an_epoch_is(epoch_records):
    found, candidate = repeated(step("a", 4e-3), tunables=[cache("a")], epoch_records=epoch_records)
    assert "4 MB" in candidate.evidence.replace("4.00", "4")
    assert fixes.fill_seconds(found, candidate.changes) == pytest.approx(0.4)


def test_data_of_an_unknown_size_or_too_large_is_not_cached():
    assert repeated(step("a", 1e-3, calls=None), tunables=[cache("a")])[1] is None
    assert repeated(step("a", 1e-3, calls=10**7), tunables=[cache("a")])[1] is None


@pytest.mark.parametrize(
    ("later", "order", "place"),
    [
        (step("b", 1e-5), 1, "b"),
        (step("b", 1e-5, size_bytes=1e8), 1, "a"),
        (step("b", 1e-5), -1, "a"),
        (step("b", 1e-3), -1, "b"),
    ],
)
def test_the_first_place_that_fits_and_saves_about_the_most_is_tried(later, order, place):
    _, found = repeated(step("a", 1e-3), later, tunables=[cache("a", "b"), cache("a")][::order])
    assert [each.settings for each in found.changes] == [{"cache": place}]


def test_a_shuffle_that_cannot_be_moved_is_left_to_the_user():
    _, found = repeated(stage("shuffle", "shuffle", 1e-6), step("decode", 1e-3))
    assert (found.fixes, found.needs_proof) == ((), False)
    assert "output of decode, and shuffle after the cache" in found.advice


def overlap(*stages, stall_share=0.5):
    found = profile(*stages, tunables=[tunable("prefetch")])
    result = {"step_seconds": 0.01, "stall_share": stall_share}
    return no_overlap.candidate(evidence(found, result=result))


@pytest.mark.parametrize(
    "stages",
    [
        [stage(cpu=1e-6, runs_in="threads"), stage("next", "hand-over", 1e-3)],
        [stage(cpu=1e-6, runs_in="threads"), stage("other ops", "other", 1e-3, opaque="untimed")],
        [stage(cpu=1e-3), stage("prefetch", "buffer")],
    ],
)
def test_a_pipeline_that_loads_in_the_background_has_overlap(stages):
    assert overlap(*stages) is None


def test_no_overlap_leads_only_where_making_the_items_explains_the_wait():
    helped = overlap(stage(cpu=1e-3), stage("library threads", "other", 1e-3, runs_in="threads"))
    assert (helped.is_last_touch, helped.needs_proof, helped.is_unseen) == (False, True, False)
    assert overlap(stage(cpu=1e-5)).is_last_touch
    assert overlap(replace(stage(cpu=1e-3), opaque="unknown")).is_unseen


def test_the_wait_in_the_finding_is_that_of_the_final_verdict():
    early = overlap(stage(cpu=1e-3), stall_share=0.5)
    final = evidence(profile(stage(cpu=1e-3)), result={"step_seconds": 0.01, "stall_share": 0.6})
    outcomes = {"no-overlap": Outcome(is_unfinished=True)}
    (finding,) = findings.after_experiments([early], final, outcomes, [])
    assert early.evidence.endswith("waits 10.0 ms for it.")
    assert finding.evidence.endswith("waits 15.0 ms for it.")
