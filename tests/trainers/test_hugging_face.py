"""accelerate, the Trainer, and shuffled streams."""

import datasets
import pytest
import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader, get_worker_info
from transformers import Trainer, TrainingArguments

import feedrate
from feedrate.agent.loaders.pipeline import tunables
from feedrate.diagnosis.record_check import Different, Same
from tests.trainers import stacks


def rows(shards):
    return ({"number": shard * 10**6 + number} for shard in shards for number in range(10**6))


def shuffled():
    stream = datasets.IterableDataset.from_generator(rows, gen_kwargs={"shards": [0, 1, 2, 3]})
    return stream.shuffle(seed=0, buffer_size=200)


def test_workers_keep_the_records_of_a_shuffled_stream_that_is_too_long_to_read():
    stream = shuffled()
    found = stacks.judged(DataLoader(stream, batch_size=8), num_workers=2)
    assert found == Same(
        "reordered", "the first 4 records of one epoch, in batches of one, unshuffled"
    )
    assert stream.epoch == 0


def test_no_more_workers_are_offered_than_a_stream_has_shards():
    (workers,) = (e for e in tunables(DataLoader(shuffled())) if e.kind == "processes")
    assert workers.most == shuffled().n_shards


def test_a_map_that_goes_wrong_in_a_worker_is_still_found_behind_the_shuffle():
    def spoil(row):
        return {"twice": -1 if get_worker_info() else 2 * row["number"]}

    found = stacks.judged(DataLoader(shuffled().map(spoil), batch_size=8), num_workers=2)
    assert found == Different("the records' values change: `twice` differs in 4 of 4")


@pytest.mark.parametrize("settings", [{"batch_size": 4}, {"batch_size": 4, "num_workers": 1}])
def test_a_prepared_loader_is_configured_and_still_says_where_its_epoch_ends(settings):
    prepared = Accelerator(cpu=True).prepare(DataLoader(range(12), batch_size=2))
    changed = feedrate.configure(prepared, settings)
    assert type(changed) is type(prepared)
    assert [changed.end_of_dataloader for _ in changed] == [False, False, True]
    assert (len(prepared), prepared.num_workers) == (6, 0)


def test_watch_names_the_trainers_own_argument_at_its_line(shell):
    run = stacks.watched(stacks.with_scripts(shell), "hf_trainer.py")
    finding = run["diagnosis"]["findings"][0]
    assert stacks.records_per_item(run["results"][0]) == 12
    (edit,) = finding["edits"]
    assert edit["code"].startswith("TrainingArguments(..., dataloader_num_workers=")
    assert edit["where"].endswith("hf_trainer.py:7")


def test_a_trainer_is_a_source_and_a_configured_one_trains_with_its_settings(tmp_path, one_trial):
    workers = []

    class Model(torch.nn.Linear):
        def forward(self, worker):
            workers.extend(worker.tolist())
            return {"loss": self.weight.sum()}

    class Records:
        def __len__(self):
            return 16

        def __getitem__(self, index):
            return {"worker": getattr(get_worker_info(), "id", -1)}

    options = {"use_cpu": True, "report_to": "none", "save_strategy": "no", "num_train_epochs": 1}
    trainer = Trainer(Model(1, 1), TrainingArguments(tmp_path, **options), train_dataset=Records())
    feedrate.configure(trainer, {"num_workers": 2}).train()
    trainer.train()
    assert workers == [0] * 8 + [1] * 8 + [-1] * 16
    (result,) = feedrate.measure(trainer, epochs=2, budget="60s").results
    assert (result.epoch_records, result.rate.value / result.items_per_second) == (16, 8)


def test_a_stream_under_the_trainer_gets_a_proof_and_the_trainers_flag(shell):
    options = (
        "--output_dir out --per_device_train_batch_size 12 --max_steps 100000 --report_to none "
        "--disable_tqdm true --use_cpu --no_remove_unused_columns"
    )
    finding = stacks.diagnosed(stacks.with_scripts(shell), "hf_stream.py", *options.split())
    assert finding["flag"][:2] == [
        "--dataloader_num_workers",
        str(finding["settings"]["num_workers"]),
    ]


def test_under_accelerate_the_gradients_are_synced_at_the_same_steps(shell):
    script = """
        import torch
        from accelerate import Accelerator
        from torch.utils.data import DataLoader
        from harness import *

        class Slow:
            def __len__(self): return 404
            def __getitem__(self, index): return pause(0.005) or index

        class Moving:
            def __init__(self, loader): self.loader = loader
            def __iter__(self): yield from self.loader

        accelerator, log = Accelerator(cpu=True, gradient_accumulation_steps=4), []
        loader = Moving(accelerator.prepare(DataLoader(Slow(), 4)))
        for epoch in epochs(log):
            for batch in loader:
                with accelerator.accumulate():
                    log.append([batch.tolist(), accelerator.sync_gradients])
                pause(0.004)
    """
    finding = stacks.proven(stacks.diagnosed_unharmed(shell, script))
    assert finding["fix_where"].endswith("train.py:16")
