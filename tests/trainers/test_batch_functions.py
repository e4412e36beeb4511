"""A function that fetches a batch, as a source and under `configure`."""

import itertools
import threading

import numpy as np
import pytest

import feedrate


def get_batch(split="train"):
    return np.zeros((4 if split == "train" else 6, 3)), np.zeros(4 if split == "train" else 6)


@pytest.mark.parametrize(
    ("function", "arguments", "records"),
    [(get_batch, {}, 4), (get_batch, {"split": "val"}, 6), (lambda: {"x": np.ones((5, 2))}, {}, 5)],
)
def test_each_call_is_an_item(function, arguments, records):
    (result,) = feedrate.measure(function, args=arguments, steps=50, budget="3s").results
    assert result.rate.value / result.items_per_second == pytest.approx(records)
    assert result.epoch_records is None


@pytest.mark.parametrize("make", [lambda: [get_batch()] * 2, lambda: (get_batch(),) * 20])
def test_a_list_or_a_long_tuple_is_a_pipeline_of_its_entries(make, one_trial):
    (result,) = feedrate.measure(make, epochs=2, budget="60s").results
    assert result.epoch_records == 4 * len(make())


def test_calls_that_repeat_are_made_ahead_in_order_and_others_only_once():
    counts, made = {"train": itertools.count(), "val": itertools.count()}, threading.Semaphore(0)

    def fetch(split):
        made.release()
        return next(counts[split])

    ahead = feedrate.configure(fetch, {"prefetch": 2})
    assert [ahead("train"), ahead("train"), ahead("val"), ahead("train")] == [0, 1, 0, 2]
    assert all(made.acquire(timeout=30) for _ in range(6))
    assert not made.acquire(timeout=0.1)
    assert next(counts["val"]) == 1


def test_an_error_comes_in_its_turn_and_a_maker_of_pipelines_is_refused():
    numbers = iter([3, 2, 1, 0, 0, 0])
    ahead = feedrate.configure(lambda: 6 // next(numbers), {"prefetch": 2})
    assert [ahead(), ahead(), ahead()] == [2, 3, 6]
    with pytest.raises(ZeroDivisionError):
        ahead()
    with pytest.raises(feedrate.FeedrateError, match="makes a pipeline"):
        feedrate.configure(lambda: iter([1]), {"prefetch": 2})()
