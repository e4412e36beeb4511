from feedrate.microbench.transfer import transfer_benchmark
from feedrate.model.result import Estimate, Result


def test_a_comparison_of_allocators_gives_each_sides_rate_in_bytes():
    results = [
        Result(
            name=name,
            settings={"allocator": name, "device": "cpu"},
            status="ok",
            unit="bytes",
            rate=Estimate(rate, 0.9 * rate, 1.1 * rate),
        )
        for name, rate in (("tcmalloc", 4e9), ("glibc", 1e9))
    ]
    (found,) = transfer_benchmark.comparisons(results)
    assert (found.unit, found.baseline_rate.value, found.candidate_rate.value) == (
        "bytes",
        1e9,
        4e9,
    )
