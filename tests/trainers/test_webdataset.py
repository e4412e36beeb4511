import pytest
import torch
import webdataset

import feedrate
from feedrate.agent.loaders.pipeline import tunables
from feedrate.diagnosis.record_check import Different, NotChecked, Same
from tests.trainers import stacks


@pytest.fixture(scope="module")
def urls(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    with webdataset.ShardWriter(f"{folder}/%d.tar", maxcount=250, verbose=0) as writer:
        for number in range(1000):
            writer.write({"__key__": str(number), "cls": number})
    return f"{folder}/{{0..3}}.tar"


def usual(urls, partial=True, **options):
    options = {"shardshuffle": False if options else 4, **options}
    dataset = webdataset.WebDataset(urls, **options).shuffle(100).decode().to_tuple("cls")
    loader = webdataset.WebLoader(dataset.batched(16, partial=partial), batch_size=None)
    return loader.unbatched().shuffle(100).batched(8)


def test_the_usual_recipe_is_counted_in_its_last_batches(urls, one_trial):
    (result,) = feedrate.measure(usual(urls), epochs=2, budget="60s").results
    assert (result.epoch_records, result.rate.value / result.items_per_second) == (1000, 8)


def test_it_is_configured_with_the_stages_after_it(urls):
    loader = usual(urls)
    changed = feedrate.configure(loader, {"num_workers": 2})
    assert sorted(int(each) for (batch,) in changed for each in batch) == list(range(1000))
    assert [each.pipeline[0].num_workers for each in (loader, changed)] == [0, 2]


@pytest.mark.parametrize("epoch_seconds", [0.0, 60.0], ids=["its start", "whole"])
@pytest.mark.parametrize("partial", [True, False])
def test_workers_keep_its_records(urls, partial, epoch_seconds):
    assert isinstance(stacks.judged(usual(urls, partial), epoch_seconds, num_workers=2), Same)


def test_the_start_of_an_epoch_decides_also_where_only_augmented_values_tell_records_apart(urls):
    def augment(row):
        return row[0] + torch.rand(1), row[0] % 2

    dataset = webdataset.WebDataset(urls, shardshuffle=4).shuffle(100).decode().to_tuple("cls")
    loader = webdataset.WebLoader(dataset.map(augment).batched(8), batch_size=None)
    assert stacks.judged(loader, num_workers=2) == Same(
        "reordered", "the first 32 records of one epoch, unshuffled"
    )


def test_workers_that_are_not_given_their_own_shards_are_seen_to_repeat_them(urls):
    found = stacks.judged(usual(urls, workersplitter=None), 60.0, num_workers=2)
    assert found == Different("records come more than once: an epoch has 2,000 in place of 1,000")


def test_one_worker_at_most_is_offered_where_each_would_give_a_whole_epochs_count(urls):
    def most(cut):
        loader = webdataset.WebLoader(cut(webdataset.WebDataset(urls, shardshuffle=False)))
        return next(each.most for each in tunables(loader) if each.kind == "processes")

    cuts = (lambda whole: whole, lambda each: each.with_epoch(9), lambda each: each.slice(9))
    assert list(map(most, cuts)) == [4, 1, 1]


def test_resampled_shards_are_not_checked(urls):
    found = stacks.judged(usual(urls, resampled=True).with_epoch(20), num_workers=2)
    assert found == NotChecked("it draws its shards with replacement, so no two epochs agree")


def test_a_job_gets_a_proof_and_a_patch_for_its_webloader(shell):
    finding = stacks.diagnosed(stacks.with_scripts(shell), "web_loader.py")
    workers = finding["settings"]["num_workers"]
    assert 1 < workers <= 6
    patched = f"WebLoader(dataset, batch_size=None, num_workers={workers}"
    assert patched in (shell.folder / "web_loader.py").read_text()


def test_a_gain_that_cannot_be_checked_is_shown_and_neither_proven_nor_adopted(shell):
    script = stacks.with_scripts(shell).folder / "web_loader.py"
    script.write_text(script.read_text().replace("shardshuffle=SHARDS", "resampled=True"))
    options = ("--stop", stacks.BUDGET, "-o", "run.json")
    done = shell.run("diagnose", *options, "--", shell.python, script.name)
    diagnosis = stacks.saved(shell)["diagnosis"]
    (tried,) = [each for each in diagnosis["tried"] if each["speedup"]]
    assert (tried["outcome"], "num_workers" in tried["settings"]) == ("unconfirmed", True)
    assert not any(each["proof"] for each in diagnosis["findings"])
    assert "but its records were not checked" in " ".join(done.stdout.split())
