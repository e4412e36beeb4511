import litdata
import pytest
import torch
from litdata.streaming.cache import Cache

import feedrate
from feedrate.diagnosis.record_check import Same
from tests.trainers import stacks

pytestmark = pytest.mark.usefixtures("forking")


@pytest.fixture(scope="module")
def chunks(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("chunks"))
    cache = Cache(folder, chunk_size=50)
    for number in range(400):
        cache[number] = number
    cache.done()
    cache.merge()
    return folder


def make(chunks, **options):
    dataset = litdata.StreamingDataset(chunks, shuffle=True)
    return litdata.StreamingDataLoader(dataset, batch_size=8, **options)


def test_a_copy_is_as_its_constructor_would_make_it_and_leaves_the_epoch_alone(chunks):
    loader, written = make(chunks), make(chunks, num_workers=2)
    changed = feedrate.configure(loader, {"num_workers": 2, "max_pre_download": 5})
    assert changed.collate_fn.collate_fn is written.collate_fn.collate_fn
    assert torch.cat(list(changed)).tolist() == torch.cat(list(written)).tolist()
    assert changed.state_dict() == written.state_dict()
    assert (changed.dataset.max_pre_download, loader.dataset.max_pre_download) == (5, 2)
    assert loader.state_dict() == make(chunks).state_dict()


@pytest.mark.parametrize("epoch_seconds", [0.0, 60.0], ids=["its start", "whole"])
def test_workers_keep_its_records(chunks, epoch_seconds):
    loader = make(chunks)
    assert isinstance(stacks.judged(loader, epoch_seconds, num_workers=2), Same)
    assert loader.current_epoch == 0


class Augmented(litdata.StreamingDataset):
    def __getitem__(self, index):
        return super().__getitem__(index) + torch.rand(1)


def test_the_start_of_an_epoch_decides_also_under_augmentation(chunks):
    loader = litdata.StreamingDataLoader(Augmented(chunks, shuffle=True), batch_size=8)
    assert stacks.judged(loader, num_workers=2) == Same(
        "reordered", "the first 4 records of one epoch, in batches of one, unshuffled"
    )


def test_a_job_gets_a_proof_and_the_same_batches_and_checkpoints(shell, chunks):
    script = f"""
        import litdata
        from harness import *

        def slow(number):
            return pause(0.005) or number

        dataset, log = litdata.StreamingDataset({chunks!r}, shuffle=True, transform=slow), []
        loader = litdata.StreamingDataLoader(dataset, batch_size=4)
        for epoch in epochs(log):
            for step, batch in enumerate(loader):
                log.append([batch.tolist(), str(loader.state_dict())])
                pause(0.004)
                if epoch % 2 and step == 90:
                    break
            log.append(str(loader.state_dict()))
    """
    finding = stacks.proven(stacks.diagnosed_unharmed(shell, script))
    assert finding["fix"].startswith("StreamingDataLoader(..., num_workers=")
