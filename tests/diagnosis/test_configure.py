import itertools
import threading

import numpy as np
import pytest

import feedrate
from feedrate.agent.record_check import random_state
from feedrate.runners import allocators


def test_a_prefetched_iterable_keeps_its_items_its_length_and_its_epochs():
    ahead = feedrate.configure(range(50), {"prefetch": 2})
    assert (list(ahead), list(ahead), len(ahead)) == (list(range(50)), list(range(50)), 50)


def test_a_prefetched_generators_error_reaches_the_consumer_after_its_items():
    def failing():
        yield 1
        raise OSError("gone")

    ahead = feedrate.configure(failing(), {"prefetch": 4})
    assert next(ahead) == 1
    with pytest.raises(OSError, match="gone"):
        next(ahead)


def test_an_abandoned_prefetch_ends_its_thread():
    ahead = feedrate.configure(itertools.count(), {"prefetch": 1})
    next(ahead)
    threads = [each for each in threading.enumerate() if each.name == "feedrate-prefetch"]
    ahead.close()
    for thread in threads:
        thread.join(30)
    assert threads
    assert not any(thread.is_alive() for thread in threads)


def test_a_cache_makes_each_item_once_also_when_an_epoch_is_broken_off():
    made = []

    class Numbers:
        def __iter__(self):
            return (made.append(n) or n for n in range(5))

    cached = feedrate.configure(Numbers(), {"cache": True})
    assert list(itertools.islice(cached, 2)) == [0, 1]
    assert list(cached) == list(cached) == made == list(range(5))


def test_a_loader_is_copied_and_stays_as_it_was():
    from torch.utils.data import DataLoader

    loader = DataLoader(range(8), batch_size=4)
    changed = feedrate.configure(loader, {"num_workers": 1, "cache": True})
    assert (loader.num_workers, loader.dataset, changed.num_workers) == (0, range(8), 1)
    assert [batch.tolist() for batch in changed] == [batch.tolist() for batch in loader]


def test_a_borrowed_loader_shuffles_afterwards_as_if_it_had_not_been_used():
    import torch
    from torch.utils.data import DataLoader

    def epoch_after(use):
        generator = torch.Generator().manual_seed(1)
        loader = DataLoader(range(32), batch_size=32, shuffle=True, generator=generator)
        torch.manual_seed(2)
        with random_state.randomness_kept(loader):
            use(random_state.copy_of(loader))
        return next(iter(loader)).tolist(), torch.rand(1).item()

    assert epoch_after(lambda copy: (list(copy), torch.rand(1))) == epoch_after(lambda copy: None)


def test_a_borrowed_iterables_own_generator_is_put_back():
    class Noise:
        def __init__(self):
            self.random = np.random.default_rng(0)

        def __iter__(self):
            yield self.random.random()

    noise = Noise()
    with random_state.randomness_kept(noise):
        first = list(random_state.copy_of(noise))
    assert list(noise) == first


def test_an_allocator_cannot_be_applied_and_says_how_to_start_under_it():
    if reason := allocators.why_absent("tcmalloc"):
        pytest.skip(reason)
    with pytest.warns(UserWarning, match="LD_PRELOAD=.*tcmalloc"):
        assert list(feedrate.configure([1], {"allocator": "tcmalloc"})) == [1]


@pytest.mark.parametrize(
    ("pipeline", "settings", "words"),
    [
        ([1], {"num_workers": 2}, "no setting 'num_workers'. It has: prefetch"),
        ([1], {"prefetch": -1}, "at least 0"),
        (iter([1]), {"cache": True}, r"write list\(loader\)"),
        (list, {}, "call it first"),
    ],
)
def test_what_cannot_be_configured_is_named(pipeline, settings, words):
    with pytest.raises(feedrate.FeedrateError, match=words):
        feedrate.configure(pipeline, settings)
