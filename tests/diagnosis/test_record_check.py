"""The ways in which a real framework's settings silently change the data."""

import itertools
import os
import random
import textwrap
import threading

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, RandomSampler, get_worker_info

from feedrate.agent.case import Case
from feedrate.agent.loaders import pipeline
from feedrate.agent.trial.sources import LiveSource, NamedSource
from feedrate.diagnosis import record_faults
from feedrate.diagnosis.fixes import Change
from feedrate.diagnosis.record_check import Different, NotChecked, RecordCheck, Same
from feedrate.diagnosis.trials import Trials
from feedrate.runners.inline import InlineRunner
from feedrate.runners.local import LocalRunner
from feedrate.timing.observer import Observer
from tests.diagnosis.made_up import profile, tunable

LOADERS = """
    import os, random, time
    import numpy as np, torch
    from torch.utils.data import DataLoader, IterableDataset, TensorDataset, get_worker_info

    class Numbers:
        def __len__(self): return 24
        def __getitem__(self, index): return torch.tensor([index]), index

    class Augmented(Numbers):
        def __getitem__(self, index): return torch.rand(2) + random.random(), index

    class OwnGenerator(Numbers):
        def __init__(self): self.random = np.random.default_rng()
        def __getitem__(self, index): return self.random.random(2), index

    class Curriculum(Numbers):
        epoch = 0
        def set_epoch(self, epoch): self.epoch = epoch
        def __getitem__(self, index): return index + 100 * self.epoch

    class SharedHandle(Numbers):
        def __init__(self): self.file = open(__file__, "rb", buffering=0)
        def __getitem__(self, index):
            self.file.seek(index * 8)
            time.sleep(0.02)
            return torch.tensor(list(self.file.read(8))) + random.random()

    class Centred(Numbers):
        values = torch.arange(48.0).reshape(24, 2) ** 2
        def __getitem__(self, index): return self.values[index] - self.values[index].mean()

    class Stream(IterableDataset):
        def __iter__(self): return iter(range(24))

    class Sharded(IterableDataset):
        def __iter__(self):
            info = get_worker_info()
            return iter(range(info.id, 24, info.num_workers) if info else range(24))

    class Standardised(Numbers):
        pixels = torch.rand(3, 224, 224, generator=torch.Generator().manual_seed(0))
        def __getitem__(self, index): return (self.pixels * index).std()

    NOISE = np.random.default_rng()

    class GlobalGenerator(Numbers):
        def __getitem__(self, index): return NOISE.random(2), index

    class FrozenOrder(IterableDataset):
        epoch = 0
        def __iter__(self): return iter(np.random.RandomState(self.epoch).permutation(24))

    class EndlessNoise(IterableDataset):
        def __iter__(self):
            for number in range(10**9):
                time.sleep(0.002)
                yield number + np.random.randn(2), number % 2

    class Stretches(IterableDataset):
        def __iter__(self):
            start = info.id * 10**6 if (info := get_worker_info()) else 0
            for number in range(start, start + 10**6):
                time.sleep(0.002 * (info.num_workers if info else 1))
                yield number

    class Frames(IterableDataset):
        # Each worker has a film of its own, and the frames' numbers are the same in all.
        def film(self): return info.id if (info := get_worker_info()) else 0
        def __iter__(self):
            for number in range(10**6):
                time.sleep(0.002)
                yield self.film() * 10**6 + number, number, torch.rand(2)

    class OneFilm(Frames):
        def film(self): return 0

    def WrappedCurriculum():
        return torch.utils.data.Subset(torch.utils.data.ConcatDataset([Curriculum()]), range(20))

    def noise():
        while True:
            time.sleep(0.005)
            yield np.random.rand(4)

    def loader(name, shuffle=None):
        dataset = TensorDataset(torch.arange(24)) if name == "Tensors" else globals()[name]()
        return DataLoader(dataset, batch_size=4, shuffle=shuffle)

    def reusing():
        buffers = np.zeros((2, 4))
        for number in range(6):
            buffers[number % 2] = number
            yield buffers[number % 2]
"""
WORKERS = {"num_workers": 2}, "processes"
PERSISTENT = {"persistent_workers": True}, "persistence"
BATCHES = {"fetch_batches": True}, "batch-first"
PREFETCH = {"prefetch": 2}, "prefetch"
CACHE = {"cache": True}, "cache"


class Patient(RecordCheck):
    """Reads a short epoch whole however busy the machine, and little of an endless one."""

    def __init__(self, trials, name):
        super().__init__(trials, None)
        endless = ("EndlessNoise", "Stretches", "Frames", "OneFilm", "noise")
        self._epoch_seconds = 0.1 if name in endless else 60.0


@pytest.fixture(scope="module")
def checker(tmp_path_factory):
    path = tmp_path_factory.mktemp("loaders") / "loaders.py"
    path.write_text(textwrap.dedent(LOADERS))
    with LocalRunner() as runner:

        def make(attribute="loader", **settings):
            case = Case(attribute, NamedSource(str(path), attribute, True), settings)
            return Patient(Trials(case, 600.0, runner, Observer()), settings.get("name", attribute))

        yield make


def judge(checker, settings, kind):
    return checker.judge(Change(settings, kinds=frozenset([kind])))


def refusal(found):
    assert isinstance(found, Different)
    return found.reason


@pytest.mark.parametrize(
    ("name", "change", "data"),
    [
        ("Numbers", WORKERS, "identical"),
        ("Numbers", CACHE, "identical"),
        ("Tensors", BATCHES, "identical"),
        ("Standardised", WORKERS, "identical"),
        ("Stretches", WORKERS, "reordered"),
        ("Sharded", WORKERS, "reordered"),
        ("Augmented", WORKERS, "other-randomness"),
    ],
)
def test_a_safe_change_says_what_it_does_to_the_records(checker, name, change, data):
    assert judge(checker(name=name), *change).data == data


@pytest.mark.parametrize(
    ("name", "start", "change", "reason"),
    [
        ("Stream", {}, WORKERS, "more than once"),
        ("OwnGenerator", {}, WORKERS, "own random generator"),
        ("GlobalGenerator", {"shuffle": True}, WORKERS, "own random generator"),
        ("FrozenOrder", {"num_workers": 1}, PERSISTENT, "each epoch would repeat"),
        ("SharedHandle", {}, WORKERS, "values change"),
        ("Curriculum", {"num_workers": 1}, PERSISTENT, "each epoch would repeat"),
        ("WrappedCurriculum", {"num_workers": 1}, PERSISTENT, "each epoch would repeat"),
        ("WrappedCurriculum", {}, CACHE, "each epoch would repeat"),
        ("Augmented", {}, CACHE, "random values"),
        ("Centred", {}, BATCHES, "values change"),
    ],
)
def test_an_unsafe_change_is_refused_with_its_reason(checker, name, start, change, reason):
    assert reason in refusal(judge(checker(name=name, **start), *change))


def test_a_change_that_is_known_to_round_is_refused_as_that(checker):
    rounding = Change(BATCHES[0], kinds=frozenset(["batch-first"]), rounds=True)
    change = Change({"num_workers": 0}, kinds=frozenset()) + rounding
    assert "rounds floats" in refusal(checker(name="Centred").judge(change))


def test_a_long_random_epoch_is_compared_by_its_start(checker):
    assert judge(checker("noise"), {"prefetch": 2}, "prefetch").data == "identical"


def test_a_regular_label_does_not_vouch_for_a_stream_that_workers_would_repeat(checker):
    assert isinstance(judge(checker(name="EndlessNoise"), *WORKERS), NotChecked)


def test_items_that_share_a_buffer_are_not_prefetched(checker):
    assert "over the one before" in refusal(judge(checker("reusing"), *PREFETCH))


def test_only_workers_that_share_a_stream_repeat_records(checker):
    found = profile(
        workers=3, tunables=[tunable("processes", "num_workers", 3, copies_source=True)]
    )
    assert record_faults.copies(checker(name="Stream", num_workers=3), found) == 3
    assert record_faults.copies(checker(name="Sharded", num_workers=3), found) is None


def test_in_a_long_epoch_only_records_that_repeat_in_all_but_their_randomness_count(checker):
    found = profile(
        workers=2, tunables=[tunable("processes", "num_workers", 2, copies_source=True)]
    )
    assert record_faults.copies(checker(name="Frames", num_workers=2), found) is None
    assert record_faults.copies(checker(name="OneFilm", num_workers=2), found) >= 1.5


def test_only_a_dataset_without_randomness_repeats_its_work(checker):
    assert checker(name="Numbers").epochs_are_alike()
    assert not checker(name="Augmented").epochs_are_alike()
    assert not checker(name="OwnGenerator").epochs_are_alike()


def in_process(source, epoch_seconds=0.0):
    """As in a script that holds a GPU: each trial goes on from the state that the last one left."""
    runner = InlineRunner(lambda case: pipeline.build(source, {}, case))
    checker = RecordCheck(
        Trials(Case("x", LiveSource(None)), 600.0, runner, Observer()), None, False
    )
    checker._epoch_seconds = epoch_seconds
    return checker


class Long:
    def __init__(self, make=lambda index: index):
        self.make = make

    def __len__(self):
        return 5000

    def __getitem__(self, index):
        return self.make(int(index))


class NeverTheSame:
    def __iter__(self):
        return iter(torch.tensor(random.SystemRandom().sample(range(5000), 5000)))


def wrong_in_a_worker(index):
    return -1 - index if get_worker_info() else index


@pytest.mark.parametrize("in_order", [True, False])
@pytest.mark.parametrize(
    "sampler", [lambda: RandomSampler(Long(), generator=torch.Generator()), NeverTheSame]
)
def test_both_sides_get_the_indices_of_a_sampler_with_a_state_of_its_own(sampler, in_order):
    def judged(make):
        checker = in_process(DataLoader(Long(make), batch_size=8, sampler=sampler()))
        return judge(checker, {"num_workers": 2, "in_order": in_order}, "processes")

    assert "values change: part 1 of 1 differs in" in refusal(judged(wrong_in_a_worker))
    assert judged(lambda index: (index, torch.rand(2))) == Same(
        "other-randomness", "the first 32 records of two epochs"
    )


class Jitter:
    def __init__(self, make=lambda index: index, seeds_itself=False):
        self.random, self.make, self.seeds_itself = random.Random(), make, seeds_itself

    def __call__(self, index):
        if self.seeds_itself:
            self.random.seed(index)
        return self.make(index) + self.random.random(), index % 2


def reseed(_):
    get_worker_info().dataset.make.random.seed(torch.initial_seed())


def reseed_alike(worker):
    get_worker_info().dataset.make.random.seed(worker)


@pytest.mark.parametrize(
    ("jitter", "start", "kind"),
    [
        (Jitter(), reseed, Same),
        (Jitter(seeds_itself=True), None, Same),
        (Jitter(wrong_in_a_worker), reseed, Different),
        (Jitter(), reseed_alike, Different),
        (Jitter(), lambda _: None, Different),
    ],
)
def test_a_datasets_own_generator_hides_neither_a_wrong_record_nor_its_copies(jitter, start, kind):
    loader = DataLoader(Long(jitter), batch_size=4, shuffle=True, worker_init_fn=start)
    state = jitter.random.getstate()
    assert isinstance(judge(in_process(loader), *WORKERS), kind)
    assert jitter.random.getstate() == state


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda index: os.urandom(8), "random in a way that no seed fixes"),
        (lambda index: (os.urandom(8), 0), "random in a way that no seed fixes"),
        (lambda index: (index, (each for each in [index])), "hold a generator"),
        (lambda index: threading.Lock(), "hold a lock"),
        (lambda index: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_records_that_cannot_be_compared_are_not_checked(make, reason):
    loader = DataLoader(Long(make), batch_size=4, collate_fn=list)
    found = judge(in_process(loader), {"pin_memory": False}, "prefetch")
    assert isinstance(found, NotChecked)
    assert reason in found.reason


def test_a_pipeline_without_records_is_not_checked():
    found = judge(in_process([np.zeros((0, 2))] * 3), *PREFETCH)
    assert found == NotChecked("the pipeline gave no records")


def test_a_stream_that_goes_on_where_the_last_trial_left_it_is_not_checked():
    class Tape:
        numbers = itertools.count()

        def __iter__(self):
            return (next(self.numbers) for _ in range(10**9))

    assert isinstance(judge(in_process(Tape()), *PREFETCH), NotChecked)


def test_records_that_are_added_after_the_last_one_are_found():
    def numbers(threads=1):
        return list(range(3)) * threads

    assert "more than once" in refusal(judge(in_process(numbers), {"threads": 2}, "threads"))


def test_a_part_that_a_change_alters_is_not_taken_for_a_random_one():
    def pairs(threads=1):
        return ((number, number * threads, random.random()) for number in range(10**9))

    assert "values change" in refusal(judge(in_process(pairs), {"threads": 2}, "threads"))


@pytest.mark.parametrize(("is_sharded", "kind"), [(True, Same), (False, Different)])
def test_a_long_stream_is_compared_through_its_shuffle_buffer_and_augmentation(is_sharded, kind):
    class Buffered(IterableDataset):
        def __iter__(self):
            info, buffer = get_worker_info() if is_sharded else None, []
            for number in itertools.count(*((info.id, info.num_workers) if info else ())):
                buffer.append(number)
                if len(buffer) > 8:
                    yield buffer.pop(random.randrange(8)), torch.rand(2)

    assert isinstance(judge(in_process(DataLoader(Buffered(), batch_size=32)), *WORKERS), kind)


class Sentences(IterableDataset):
    def __init__(self, skipped_in_workers=0):
        self.skipped = skipped_in_workers

    def __iter__(self):
        info = get_worker_info()
        numbers = range(self.skipped + info.id, 20, info.num_workers) if info else range(20)
        return (torch.full((1 + number,), number) for number in numbers)


def padded(sentences):
    return torch.nn.utils.rnn.pad_sequence(sentences, batch_first=True)


def lengths(sentences):
    return torch.tensor(list(map(len, sentences)))


@pytest.mark.parametrize(
    "batching", [{"collate_fn": padded}, {"collate_fn": lengths, "drop_last": True}]
)
def test_workers_may_batch_a_stream_differently_but_not_lose_part_of_it(batching):
    def judged(dataset):
        return judge(in_process(DataLoader(dataset, batch_size=4, **batching), 60.0), *WORKERS)

    found = judged(Sentences())
    assert found.data == "reordered"
    assert found.checked.endswith("of 20 records" + ", in batches of one" * (len(batching) == 1))
    lost = Different("records are lost: an epoch has 18 in place of 20")
    assert judged(Sentences(skipped_in_workers=2)) == lost


class Plenty(IterableDataset):
    """Each worker shuffles all of its part, so no start of an epoch is like another."""

    def __init__(self, lost=0):
        self.lost = lost

    def __iter__(self):
        info = get_worker_info()
        own = list(range(info.id + self.lost, 100_000, 2) if info else range(100_000))
        random.shuffle(own)
        return iter(own)


@pytest.mark.parametrize(
    ("lost", "found"),
    [
        (0, Same("reordered", "one pass of 100,000 records")),
        (2, Different("records are lost: an epoch has 99,998 in place of 100,000")),
    ],
)
def test_an_epoch_of_100_000_cheap_records_is_compared_whole_in_any_order(lost, found):
    loader = DataLoader(Plenty(lost), batch_size=500)
    runner = InlineRunner(lambda case: pipeline.build(loader, {}, case))
    trials = Trials(Case("x", LiveSource(None)), 600.0, runner, Observer())
    judged = RecordCheck(trials, None, False).judge(
        Change({"num_workers": 2}, kinds=frozenset(["processes"]))
    )
    assert repr(judged).replace("two epochs", "one pass") == repr(found)


def test_a_trial_that_fails_is_summed_up_by_its_error_and_not_by_that_ones_notes():
    def fail(_):
        error = TypeError("cannot pickle a file")
        error.__notes__ = ["when serializing a Process"]
        raise error

    found = judge(in_process(DataLoader([0], collate_fn=fail)), {"num_workers": 1}, "processes")
    assert found == NotChecked("TypeError: cannot pickle a file")


@pytest.mark.parametrize(("is_seeded", "kind"), [(True, Different), (False, NotChecked)])
def test_a_call_that_is_made_once_is_never_taken_for_other_randomness(tmp_path, is_seeded, kind):
    path = tmp_path / "drawing.py"
    source = f"""
        import random

        def records(once=False):
            draw = random.random if {is_seeded} else random.SystemRandom().random

            class Records:
                def __iter__(self):
                    kept = draw()
                    return iter([(number, kept if once else draw()) for number in range(24)])

            return Records()
    """
    path.write_text(textwrap.dedent(source))
    case = Case("records", NamedSource(str(path), "records", True))
    with LocalRunner() as runner:
        check = Patient(Trials(case, 600.0, runner, Observer()), "records")
        found = judge(check, {"once": True}, "once")
    assert isinstance(found, kind)
    assert ("values change" if is_seeded else "no seed fixes") in found.reason
