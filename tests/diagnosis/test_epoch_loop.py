"""A script that changes its dataset between epochs, which a cache or kept workers would miss."""

import runpy
import textwrap

import pytest
from torch.utils.data import DataLoader

from feedrate.agent.case import Case
from feedrate.agent.experiment.epoch_loop import REBUILDS
from feedrate.agent.loaders.torch.job_loader import JobLoader
from feedrate.agent.profile import Profile
from feedrate.agent.record_check.frozen import Frozen
from feedrate.agent.trial.sources import LiveSource
from feedrate.diagnosis import record_faults
from feedrate.diagnosis.fixes import Change
from feedrate.diagnosis.record_check import Different, RecordCheck, Same
from feedrate.diagnosis.trials import Trials
from feedrate.runners.inline import InlineRunner
from feedrate.timing.observer import Observer

SCRIPT = """
    import random, types
    from torch.utils.data import DataLoader, Dataset, Subset

    scale = 1
    options = types.SimpleNamespace(size=1, rate=0.1)

    class Transform:
        strength = 0
        def set_epoch(self, epoch): self.strength = epoch
        def __call__(self, value): return value + self.strength

    class Numbers(Dataset):
        def __init__(self): self.size, self.rows, self.transform = 1, [*range(8)], Transform()
        def __len__(self): return len(self.rows)
        def __getitem__(self, n): return self.transform(self.rows[n]) * scale * options.size
        def set_epoch(self, epoch): self.epoch = epoch
        def resample(self): self._draw()
        def _draw(self): random.shuffle(self.rows)
        def describe(self): return [str(row) for row in self.rows]

    def grow(data): data.size += 1

    def train(loader):
        for batch in loader:
            found.append(JobLoader(loader).change_between_epochs())

    dataset, other, losses, found = Numbers(), Numbers(), [], []
    dataset.size = 2
    loader = DataLoader(Subset(dataset, range(8)), batch_size=8)
    for epoch in range(1):
        train(loader)
        if epoch == 30:
            {}
"""


def seen_in(statement, folder):
    path = folder / "train.py"
    path.write_text(textwrap.dedent(SCRIPT).format(statement))
    return runpy.run_path(str(path), {"JobLoader": JobLoader}, "__main__")["found"][0]


@pytest.mark.parametrize(
    "statement",
    [
        "dataset.size = 64",
        "loader.dataset.dataset.transform = abs",
        "dataset.transform.strength += 1",
        "dataset.transform.set_epoch(epoch)",
        "dataset.resample()",
        "dataset.rows.append(1)",
        "dataset.rows[0] = 1",
        "setattr(dataset, 'size', 2)",
        "grow(data=dataset)",
        "scale = 2",
        "options.size = 2",
    ],
)
def test_a_change_is_seen_before_it_is_made(statement, tmp_path):
    assert seen_in(statement, tmp_path) == "the script's loop changes the dataset (train.py:34)"


@pytest.mark.parametrize(
    "statement",
    [
        "dataset.set_epoch(epoch)",
        "print(len(dataset), dataset.describe())",
        "other.resample()",
        "grow(other)",
        "losses.append(dataset.size)",
        "options.rate = 0.01",
        "random.seed(epoch)",
    ],
)
def test_what_leaves_the_dataset_alone_or_is_checked_anyway(statement, tmp_path):
    assert seen_in(statement, tmp_path) is None


REBUILDING = """
    from functools import partial
    from torch.utils.data import DataLoader

    def seed(worker, epoch): pass
    def make(data, epoch): return DataLoader(data, 8, worker_init_fn=partial(seed, epoch=epoch))
    def train(loader):
        for batch in loader:
            found.append(JobLoader(loader).change_between_epochs())

    def main():
        data, other = [*range(8)], [*range(8)]
        kept, enclosing = make(data, 0), DataLoader(data, 8, worker_init_fn=lambda _: epoch)
        for epoch in range(1):
            {}

    found = []
    main()
"""


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("own = DataLoader(data, worker_init_fn=partial(seed, epoch=epoch)); train(own)", REBUILDS),
        ("train(make(data, epoch))", REBUILDS),
        ("train(enclosing)", "the script's loop changes the dataset"),
        ("own = make(data, 0); train(own)", None),
        ("own = make(other, epoch)\n        train(kept)", None),
    ],
)
def test_a_loader_that_is_given_its_epoch_by_the_loop(statement, words, tmp_path):
    path = tmp_path / "train.py"
    path.write_text(textwrap.dedent(REBUILDING).format(statement))
    found = runpy.run_path(str(path), {"JobLoader": JobLoader}, "__main__")["found"][0]
    assert (found and found.partition(" (")[0]) == words


class Sized:
    def __init__(self):
        self.size = 1

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return index * self.size


def test_a_callbacks_change_is_seen_from_one_pass_to_the_next():
    loader = DataLoader(Sized(), num_workers=1)
    JobLoader(loader)
    assert JobLoader(loader).change_between_epochs() is None
    loader.dataset.size = 2
    assert "`size` between epochs" in JobLoader(loader).change_between_epochs()


@pytest.fixture
def check():
    case = Case("numbers", LiveSource([1, 2]))
    found = RecordCheck(Trials(case, 600.0, InlineRunner(None), Observer()), None)
    found.between_epochs = "the script changes it"
    return found


@pytest.mark.parametrize(
    ("settings", "kind"),
    [
        ({"cache": True}, "cache"),
        ({"once": "load"}, "once"),
        ({"persistent_workers": True}, "persistence"),
        ({"num_workers": 2, "persistent_workers": True}, "processes"),
    ],
)
def test_a_fix_that_would_miss_the_change_is_unsafe(check, settings, kind):
    found = check.judge(Change(settings, kinds=frozenset([kind])))
    assert isinstance(found, Different)
    assert found.reason.startswith("the script changes it, which")


def test_a_loader_that_is_built_anew_may_keep_its_workers(check, monkeypatch):
    check.between_epochs, same = REBUILDS, Same("identical", "all")
    monkeypatch.setattr(check, "_settled", lambda _: same)
    assert check.judge(Change({"persistent_workers": True})) == same


def test_epochs_are_not_called_alike_where_the_script_may_seed_them(check, monkeypatch):
    frozen = Frozen("worker-seed", "numpy's global generator", None, 8, 8, in_epochs=True)
    monkeypatch.setattr(check.trials, "ask", lambda *_: frozen)
    profile = Profile("DataLoader", 0.0, 0, 0, risks={"cache": "cache"})
    assert record_faults.frozen(check, profile) is None
    check.between_epochs = None
    assert record_faults.frozen(check, profile) == frozen
