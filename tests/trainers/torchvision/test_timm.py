import pytest
import torch
from PIL import Image
from timm.data import create_dataset, create_loader

import feedrate
from feedrate.diagnosis.record_check import Same
from tests.trainers import stacks

pytestmark = pytest.mark.usefixtures("forking")


@pytest.fixture
def shell(shell):
    """PyTorch leaves the temporary folder of a worker that lives until the script's end."""
    shell.theirs += ("pymp-",)
    return shell


class Pictures(torch.utils.data.Dataset):
    def __len__(self):
        return 24

    def __getitem__(self, index):
        return self.transform(Image.new("RGB", (16, 16), (index, 0, 0))), index


def make(**options):
    options |= {"is_training": True, "re_prob": 0.5, "device": torch.device("cpu")}
    return create_loader(Pictures(), (3, 8, 8), 4, **options)


@pytest.mark.parametrize("is_multi", [False, True])
def test_a_copy_has_other_workers_and_takes_none_of_the_originals_batches(is_multi):
    loader = make(use_multi_epochs_loader=is_multi)
    list(loader)
    changed = feedrate.configure(loader, {"num_workers": 2})
    next(iter(changed))
    assert (changed.loader.num_workers, loader.loader.num_workers) == (2, 1)
    assert sorted(torch.cat([labels for _, labels in loader]).tolist()) == list(range(24))


@pytest.mark.parametrize("is_multi", [False, True])
def test_workers_keep_the_records_under_random_erasing(is_multi):
    loader = make(use_multi_epochs_loader=is_multi, num_workers=0)
    assert isinstance(stacks.judged(loader, 60.0, num_workers=2), Same)


def test_workers_keep_the_records_of_timms_own_dataset(tmp_path):
    (tmp_path / "class").mkdir()
    for number in range(40):
        Image.new("RGB", (16, 16), (number, 0, 0)).save(tmp_path / f"class/{number}.png")
    dataset = create_dataset("", str(tmp_path))
    loader = create_loader(dataset, 8, 4, is_training=True, device=torch.device("cpu"))
    assert isinstance(stacks.judged(loader, num_workers=2), Same)


def test_watch_counts_the_epochs_of_a_multi_epochs_loader_and_names_the_flag(shell):
    options = ("--use-multi-epochs-loader", "--pictures=48")
    run = stacks.watched(stacks.with_scripts(shell), "timm_loader.py", *options, steps=20)
    (result,) = run["results"]
    assert (result["loop"]["kind"], result["epoch_records"]) == ("PrefetchLoader", 48)
    assert run["diagnosis"]["findings"][0]["flag"][0] in ("-j", "--workers")


def test_a_job_with_a_multi_epochs_loader_gets_a_proof_and_the_same_batches(shell):
    script = """
        import torch
        from PIL import Image
        from timm.data import create_loader
        from harness import *

        class Pictures(torch.utils.data.Dataset):
            def __len__(self): return 400
            def __getitem__(self, index):
                pause(0.008)
                return self.transform(Image.new("RGB", (8, 8))), index

        torch.manual_seed(0)
        torch.set_num_threads(1)
        log, options = [], dict(use_multi_epochs_loader=True, device=torch.device("cpu"))
        loader = create_loader(Pictures(), 8, 4, is_training=True, num_workers=1, **options)
        for epoch in epochs(log):
            for _, labels in loader:
                log.append(labels.tolist())
                pause(0.008)
    """
    finding = stacks.proven(stacks.diagnosed_unharmed(shell, script))
    assert finding["fix"].startswith("create_loader(..., num_workers=")
