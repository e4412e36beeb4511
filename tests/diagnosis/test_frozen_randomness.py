"""Randomness that repeats in every worker, epoch or record, and that which is meant to."""

import textwrap

import pytest

from feedrate.agent.case import Case
from feedrate.agent.experiment.epoch_loop import REBUILDS
from feedrate.agent.record_check.frozen import Frozen
from feedrate.agent.record_check.frozen_task import FrozenTask
from feedrate.agent.trial.sources import NamedSource
from feedrate.diagnosis import record_faults
from feedrate.diagnosis.causes import frozen_randomness
from feedrate.diagnosis.record_check import RecordCheck
from feedrate.diagnosis.trials import Trials
from feedrate.runners.local import LocalRunner
from feedrate.timing.observer import Observer
from tests.diagnosis.made_up import evidence, profile, stage

TORCH = """
    import os, random, time
    import numpy as np, torch
    from torch.utils.data import DataLoader, IterableDataset, default_collate, get_worker_info

    NOISE = np.random.default_rng()

    class Numbers:
        collate = start = None
        def __init__(self): self.rng = np.random.default_rng()
        def __len__(self): return 128
        def __getitem__(self, index): return index + self.noise(index), index
        def noise(self, index): return np.random.rand() + random.random() + torch.rand(1)

    class Owned(Numbers):
        def noise(self, index):
            return self.rng.random(index + 1).sum() + torch.rand(1)  # Owned

    class OfTheModule(Numbers):
        def noise(self, index): return NOISE.random()  # OfTheModule

    class Pythons(Numbers):
        def __init__(self): self.rng = random.Random()
        def noise(self, index): return self.rng.random()  # Pythons

    class Torchs(Numbers):
        def __init__(self): self.rng = torch.Generator()
        def noise(self, index): return torch.rand(1, generator=self.rng)  # Torchs

    class Collated(Numbers):
        def collate(self, records):
            return default_collate(records)[1] * self.rng.random()  # Collated

    class ById(Numbers):
        def start(self, worker): np.random.seed(worker)  # ById

    class ByConstant(Numbers):
        def start(self, worker): torch.manual_seed(7)  # ByConstant

    class EachRecord(Numbers):
        def noise(self, index):
            random.seed(7)  # EachRecord
            return random.random()

    class NewEachRecord(Numbers):
        def noise(self, index):
            rng = np.random.RandomState(7)  # NewEachRecord
            return rng.rand()

    class Lazy(Numbers):
        def __init__(self): self.rng = None
        def noise(self, index):
            if self.rng is None:
                self.rng = np.random.default_rng(7)  # Lazy
            return self.rng.random()

    class Reseeded(Owned):
        def start(self, worker):
            get_worker_info().dataset.rng = np.random.default_rng(torch.initial_seed())

    class FromTheIndex(Numbers):
        def noise(self, index):
            shared = np.random.default_rng(0)
            rng = np.random.default_rng(index)
            return rng.random() + shared.random()

    class PutBack(Numbers):
        def noise(self, index):
            state = np.random.get_state()
            np.random.seed(index)
            value = np.random.rand()
            np.random.set_state(state)
            return value

    class Paired(Numbers):
        def noise(self, index):
            seed = np.random.randint(2**31)
            torch.manual_seed(seed)
            picture = torch.rand(1)
            torch.manual_seed(seed)
            return picture + torch.rand(1)

    class AlwaysApplied(Numbers):
        def noise(self, index): return float(self.rng.random() < 1)

    class LazyTable(Numbers):
        table = None
        def noise(self, index):
            if self.table is None:
                self.table = self.rng.random(128)
            return self.table[index]

    class Told(Numbers):
        def set_epoch(self, epoch): self.epoch = epoch
        def start(self, worker): np.random.seed(100 * get_worker_info().dataset.epoch + worker)

    class Stream(IterableDataset):
        collate = start = None
        def __init__(self): self.rng = random.Random(0)
        def share(self, values):
            info = get_worker_info()
            return values[info.id :: info.num_workers] if info else values
        def __iter__(self):
            for number in self.share(range(256)):
                yield number + self.rng.random()  # Stream

    class SeededStream(Stream):
        def __iter__(self):
            np.random.seed(7)  # SeededStream
            for number in self.share(range(256)):
                yield number + np.random.rand()

    class Shards(Stream):
        def __iter__(self):
            shards, held = list(range(16)), []
            self.rng.shuffle(shards)
            for shard in self.share(shards):
                for number in range(256):
                    held.append(256 * shard + number)
                    if len(held) > 100:
                        yield held.pop(self.rng.randrange(100))

    class Generated(Stream):
        def __iter__(self):
            rng, own = np.random.default_rng(0), self.share(range(4096))
            for number in range(4096):
                value = rng.random()
                if number in own:
                    yield value

    class Buffered(Stream):
        def record(self, number): return float(number)
        def __iter__(self):
            held = []
            for number in self.share(range(10**6)):
                held.append(number)
                if len(held) > 20_000:
                    time.sleep(0.004)
                    yield self.record(held.pop(self.rng.randrange(20_000)))

    class LabelledBuffered(Buffered):
        def record(self, number): return torch.full((4,), number), number % 10, "train"

    class Cropped(Stream):
        def __iter__(self):
            for number in self.share(range(256)):
                yield self.rng.randrange(10**6), number % 10  # Cropped

    class Endless(Stream):
        def __iter__(self):
            np.random.seed(7)
            for number in range(10**12):
                yield number + np.random.rand()

    class ByIndex(Numbers):
        def __len__(self): return 1024
        def noise(self, index):
            np.random.seed(index)
            return np.random.rand()

    class Buckets:
        shuffle = True
        def __iter__(self): return iter(np.arange(1024).reshape(16, 64).tolist())

    class OneLine(Numbers):
        def noise(self, index): return np.random.default_rng(0).normal()  # OneLine

    class OneLineByIndex(Numbers):
        def noise(self, index): return np.random.default_rng(index).normal()

    class InDict(Numbers):
        def __init__(self): self.parts = {"train": Owned()}
        def noise(self, index): return self.parts["train"].noise(index)

    class Enclosed(Numbers):
        def __init__(self):
            rng = np.random.default_rng()
            self.noise = lambda index: rng.random()

    class Albumented(Numbers):
        def __init__(self):
            os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
            import albumentations as A
            self.augment = A.Compose([A.RandomCrop(4, 4)])
            self.picture = np.arange(256, dtype=np.uint8).reshape(16, 16)
        def noise(self, index): return self.augment(image=self.picture)["image"].astype(int)

    def pipeline(name, workers=2, shuffle=True, persist=False, context="fork"):
        dataset = globals()[name]()
        if name == "ByIndex":
            return DataLoader(dataset, batch_sampler=Buckets(), num_workers=workers)
        return DataLoader(
            dataset, 16, shuffle and not isinstance(dataset, Stream), num_workers=workers,
            collate_fn=dataset.collate, worker_init_fn=dataset.start, persistent_workers=persist,
            multiprocessing_context=context if workers else None,
        )
"""
KERAS = """
    import os
    os.environ["KERAS_BACKEND"] = "torch"
    import keras, numpy as np

    class Noisy(keras.utils.PyDataset):
        def __len__(self): return 16
        def __getitem__(self, index): return np.random.rand(4, 2) + index, np.zeros(4)  # Noisy

    class Reset(Noisy):
        def on_epoch_end(self): np.random.seed(7)  # Reset

    class Fresh(Noisy):
        def __getitem__(self, index):
            rng = np.random.default_rng()
            return rng.random((4, 2)), np.zeros(4)

    def pipeline(name, processes=False):
        return globals()[name](workers=2, use_multiprocessing=processes)
"""
TENSORFLOW = """
    import random
    import numpy as np, tensorflow as tf

    def pictures():
        return tf.data.Dataset.from_tensor_slices(np.random.rand(64, 4, 4, 1).astype("float32"))

    def noisy(x): return x + tf.random.uniform([])

    def in_numpy(x):
        return tf.numpy_function(lambda x: x + np.float32(np.random.rand()), [x], tf.float32)

    def layer(): return tf.keras.layers.RandomRotation(0.3)

    def scaled(x):
        factor = np.random.uniform(0.5, 2)  # scaled
        return x * factor

    def flipped(x):
        if random.random() < 0.5 or random.gauss(0, 1) > 9:  # flipped
            x = x[::-1]
        return x * random.random()

    def seeded_op(x): return x + tf.random.uniform([], seed=random.randrange(1000))
    def steady(x): return tf.numpy_function(np.sqrt, [x], tf.float32)
    def stateless(x): return x + tf.random.stateless_uniform([], [1, 2])

    def pipeline(name, order="cached", shuffle=True):
        tf.random.set_seed(None if order == "unseeded" else 0)
        function = layer() if name == "layer" else globals().get(name)
        if name == "generated":
            dataset = tf.data.Dataset.range(64).map(lambda _: tf.random.uniform([4])).cache()
        elif order == "cached":
            dataset = pictures().map(function).prefetch(1)
            dataset = dataset.cache()  # cache
        elif order == "unseeded":
            inner = lambda _: pictures().map(function) if function else pictures().shuffle(64)
            dataset = tf.data.Dataset.range(4).interleave(inner)
            dataset = dataset.cache()  # cache
        elif order == "after":
            dataset = pictures().cache().shuffle(64).map(function)
        else:
            dataset = pictures().map(function)  # map
            dataset = dataset.repeat() if order == "repeated" else dataset
        return (dataset.shuffle(64) if shuffle else dataset).batch(8)
"""


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frozen")
    with LocalRunner() as runner:

        def ask(source, name, is_training=False, **settings):
            path = folder / f"pipelines{len(source)}.py"
            path.write_text(textwrap.dedent(source))
            case = Case(name, NamedSource(str(path), "pipeline", True), {"name": name, **settings})
            return Trials(case, 600.0, runner, Observer()).ask({}, FrozenTask(is_training), 1.0)

        yield ask


def comment_at(where):
    path, _, number = where.rpartition(":")
    with open(path) as file:
        return file.readlines()[int(number) - 1].rpartition("# ")[2].strip()


@pytest.mark.parametrize(
    ("name", "settings", "kind", "in_workers", "in_epochs"),
    [
        ("Owned", {}, "copied", True, True),
        ("Owned", {"workers": 1}, "copied", False, True),
        ("Owned", {"persist": True}, "copied", True, False),
        ("Owned", {"shuffle": False}, "copied", True, True),
        ("OfTheModule", {}, "copied", True, True),
        ("Pythons", {}, "copied", True, True),
        ("Torchs", {}, "copied", True, True),
        ("Collated", {}, "copied", True, True),
        ("ById", {}, "worker-seed", False, True),
        ("ById", {"shuffle": False, "is_training": True}, "worker-seed", False, True),
        ("ByConstant", {}, "worker-seed", True, True),
        ("Lazy", {}, "worker-seed", True, True),
        ("EachRecord", {}, "record-seed", False, False),
        ("NewEachRecord", {"workers": 0}, "record-seed", False, False),
        ("OneLine", {}, "record-seed", False, False),
        ("Cropped", {}, "copied", True, True),
        ("Stream", {}, "copied", True, True),
        ("SeededStream", {"persist": True}, "epoch-seed", True, True),
        ("SeededStream", {"workers": 0}, "epoch-seed", False, True),
    ],
)
def test_a_dataloader_that_draws_alike(probe, name, settings, kind, in_workers, in_epochs):
    found = probe(TORCH, name, **settings)
    assert (found.kind, found.in_workers, found.in_epochs) == (kind, in_workers, in_epochs)
    assert comment_at(found.where) == name
    assert 0 < found.changed_records <= found.records


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("Numbers", {}),
        ("Numbers", {"workers": 0}),
        ("Owned", {"workers": 0}),
        ("Owned", {"workers": 1, "persist": True}),
        ("Lazy", {"workers": 0}),
        ("Reseeded", {}),
        ("ById", {"persist": True}),
        ("ById", {"shuffle": False}),
        ("EachRecord", {"shuffle": False}),
        ("FromTheIndex", {}),
        ("PutBack", {}),
        ("Paired", {}),
        ("AlwaysApplied", {}),
        ("LazyTable", {}),
        ("Told", {}),
        ("Shards", {}),
        ("Buffered", {}),
        ("LabelledBuffered", {}),
        ("Endless", {"workers": 0}),
        ("ByIndex", {}),
        ("OneLineByIndex", {}),
        ("Generated", {}),
        ("Generated", {"workers": 0}),
        ("OfTheModule", {"context": "spawn"}),
    ],
)
def test_a_dataloader_that_is_random_or_fixed_on_purpose(probe, name, settings):
    assert probe(TORCH, name, **settings) is None


def test_a_modules_generator_is_seeded_in_place(probe):
    found = probe(TORCH, "OfTheModule")
    assert found.source == "`NOISE`"
    assert found.seeding == "NOISE.bit_generator.state = np.random.PCG64({}).state"


def test_the_advice_names_only_what_a_worker_can_reach(probe):
    seeding = probe(TORCH, "InDict").seeding
    assert seeding == "dataset.parts['train'].rng = np.random.default_rng({})"
    found = evidence(profile(stage(cpu=1e-3)), frozen=probe(TORCH, "Enclosed"))
    assert frozen_randomness.candidate(found).advice.startswith("Make or seed this generator")


def test_one_seed_for_all_records_may_be_meant():
    frozen = Frozen("record-seed", "a numpy.RandomState", "data.py:9", 32, 32)
    found = frozen_randomness.candidate(evidence(profile(stage(cpu=1e-3)), frozen=frozen))
    assert found.summary == "Every record gets the same random values, which may not be meant."


def test_a_librarys_own_way_of_seeding_is_named(probe):
    found = probe(TORCH, "Albumented")
    advice = frozen_randomness.candidate(evidence(profile(stage(cpu=1e-3)), frozen=found)).advice
    assert "get_worker_info().dataset.augment.set_random_seed(torch.initial_seed()" in advice


@pytest.mark.parametrize(
    ("name", "processes", "kind"),
    [
        ("Noisy", True, "copied"),
        ("Reset", False, "epoch-seed"),
        ("Noisy", False, None),
        ("Fresh", True, None),
    ],
)
def test_a_pydataset(probe, name, processes, kind):
    found = probe(KERAS, name, processes=processes)
    assert (found and found.kind) == kind
    if found:
        assert (found.in_workers, comment_at(found.where)) == (processes, name)


@pytest.mark.parametrize("name", ["noisy", "in_numpy", "layer"])
def test_a_cache_after_a_random_map(probe, name):
    found = probe(TENSORFLOW, name)
    assert (found.kind, comment_at(found.where)) == ("cached", "cache")
    assert found.changed_records == found.records == 16


def test_a_cache_after_a_random_map_in_an_interleave(probe):
    found = probe(TENSORFLOW, "noisy", order="unseeded")
    assert (found.kind, comment_at(found.where), found.changed_records) == ("cached", "cache", 16)


def test_a_seeded_map_starts_again_with_each_iterator(probe):
    found = probe(TENSORFLOW, "noisy", order="first")
    assert (found.kind, comment_at(found.where), found.changed_records) == ("op-seed", "map", 16)


@pytest.mark.parametrize("name", ["scaled", "flipped"])
def test_a_draw_while_a_map_is_traced(probe, name):
    found = probe(TENSORFLOW, name, order="after")
    assert (found.kind, comment_at(found.where)) == ("traced", name)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("noisy", {"order": "after"}),
        ("in_numpy", {"order": "after"}),
        ("layer", {"order": "after"}),
        ("seeded_op", {"order": "after"}),
        ("noisy", {"shuffle": False}),
        ("noisy", {"order": "repeated"}),
        ("only_shuffled", {"order": "unseeded"}),
        ("steady", {}),
        ("stateless", {}),
        ("generated", {}),
    ],
)
def test_a_tf_data_pipeline_that_is_random_or_fixed_on_purpose(probe, name, settings):
    assert probe(TENSORFLOW, name, **settings) is None


def test_the_finding_says_what_was_seen():
    frozen = Frozen("copied", "`dataset.rng`", "data.py:9", 30, 32, True, True)
    found = frozen_randomness.candidate(evidence(profile(stage(cpu=1e-3)), frozen=frozen))
    assert (found.nature, found.where) == ("fault", "data.py:9")
    assert found.evidence == (
        "Two workers drew the same numbers from `dataset.rng`, and again in the second epoch. "
        "Other numbers changed 30 of 32 records."
    )
    assert not frozen_randomness.candidate(
        evidence(profile(stage(cpu=1e-3)), frozen=frozen, copies=2.0)
    )


EPOCHS = """
    import multiprocessing, types
    import numpy as np
    from torch.utils.data import DataLoader

    class Drawn:
        def __init__(self, held): self.held = held
        def set_epoch(self, epoch): self.held.value = epoch
        def __len__(self): return 16
        def __getitem__(self, at): return np.random.default_rng([self.held.value, at]).normal()

    class Augmented(Drawn):
        def __getitem__(self, at): return super().__getitem__(at), at

    class Reordered(Drawn):
        def __len__(self): return 10**5
        def __getitem__(self, at): return (at + 50_000 * self.held.value) % len(self)

    def pipeline(name, is_shared=False, shuffle=False):
        held = multiprocessing.Value("q", 0) if is_shared else types.SimpleNamespace(value=0)
        return DataLoader(globals()[name](held), 4, shuffle, num_workers=2, persistent_workers=True)
"""


@pytest.mark.parametrize(
    ("settings", "job", "is_found"),
    [
        ({"name": "Drawn"}, None, True),
        ({"name": "Drawn"}, "the script calls set_epoch", True),
        ({"name": "Augmented", "shuffle": True}, None, True),
        ({"name": "Augmented"}, "the script calls set_epoch", True),
        ({"name": "Drawn", "is_shared": True}, None, False),
        ({"name": "Drawn"}, REBUILDS, False),
        ({"name": "Augmented"}, None, False),
        ({"name": "Reordered"}, None, False),
    ],
)
def test_persistent_workers_that_never_hear_of_the_epoch(tmp_path, settings, job, is_found):
    (path := tmp_path / "epochs.py").write_text(textwrap.dedent(EPOCHS))
    case = Case("x", NamedSource(str(path), "pipeline", True), settings)
    with LocalRunner() as runner:
        check = RecordCheck(Trials(case, 100.0, runner, Observer()), None)
        check.between_epochs = job
        found = record_faults.frozen(check, check.describe(), is_training=bool(job))
    assert (found and found.kind) == ("unheard-epoch" if is_found else None)
