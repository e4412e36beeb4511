"""`measure`, `feedrate.watch` and `feedrate watch` count a DataLoader's records alike."""

import subprocess
import sys
import time

import pytest
import torch
from torch.utils.data import DataLoader

import feedrate
from feedrate.agent.case import Case
from feedrate.agent.items.counts import as_function
from feedrate.agent.loaders import pipeline
from feedrate.agent.trial.sources import LiveSource
from tests.frameworks import batch_shapes
from tests.frameworks.batch_shapes import BUCKETS, RECORDS, SHAPES, make

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def counted(source, epochs=1, **settings):
    """As a trial counts them: the rule, and each item with its records."""
    workload = pipeline.build(source, {}, Case("source", LiveSource(None), settings))
    meter, items = None, []
    for _ in range(epochs):
        for item in workload.start_epoch():
            meter = meter or workload.meter_for(item)
            items.append((item, as_function(meter.count)(item)))
    return meter.rule, items


def measured(source, **settings):
    rule, items = counted(source, **settings)
    return rule, sum(records for _, records in items)


def watched(loader):
    wrapper = feedrate.watch(loader, quiet=True)
    for _ in range(2):
        list(wrapper)
    (result,) = wrapper.run.results
    return result.records_rule, result.epoch_records


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_of_batch_is_counted_rightly(shape, workers):
    rule = "first-dimension" if shape == "the stream batches" else "declared-batching"
    assert measured(make(shape, workers)) == watched(make(shape, workers)) == (rule, 96)


@pytest.mark.parametrize("workers", [0, 1])
def test_every_shape_of_batch_is_counted_rightly_in_an_unedited_script(workers, tmp_path):
    script = [sys.executable, batch_shapes.__file__, str(workers)]
    command = [sys.executable, "-m", "feedrate", "watch", "-o", tmp_path / "run.json", "--"]
    subprocess.run([*command, *script], timeout=200, check=True)
    results = feedrate.load(tmp_path / "run.json").results
    assert [result.epoch_records for result in results] == [96] * len(SHAPES)


@pytest.mark.parametrize(
    ("make_loader", "expected"),
    [
        # Nothing tells a record of 8 rows from 8 records, so the loader is believed.
        (lambda: DataLoader(batch_shapes.Batches()), ("declared-batching", 12)),
        (lambda: DataLoader([torch.zeros(8, 3)] * 12, batch_size=None), ("first-dimension", 96)),
        (lambda: DataLoader([(torch.zeros(3, 9), 1)] * 96, batch_size=None), ("one-per-item", 96)),
    ],
)
def test_where_only_the_dataset_knows_the_rule_that_was_used_is_named(make_loader, expected):
    assert measured(make_loader()) == watched(make_loader()) == expected


def slow_at_first(rows):
    time.sleep(0.2 * (rows[0] == 0))
    return len(rows)


def failing_once(rows):
    return len(rows) // (rows[0] != 3)


def test_batches_that_overtake_each_other_keep_their_sizes_in_every_epoch():
    options = {"num_workers": 2, "in_order": False, "persistent_workers": True}
    loader = DataLoader(RECORDS, batch_sampler=BUCKETS, collate_fn=slow_at_first, **options)
    _, items = counted(loader, epochs=2)
    assert [records for _, records in items] == [size for size, _ in items]


def test_a_batch_that_fails_and_an_epoch_that_is_left_do_not_shift_the_sizes():
    options = {"num_workers": 1, "persistent_workers": True}
    loader = DataLoader(RECORDS, batch_sampler=BUCKETS, collate_fn=failing_once, **options)
    wrapper = feedrate.watch(loader, quiet=True)
    next(iter(wrapper))
    items = iter(wrapper)
    next(items)
    with pytest.raises(ZeroDivisionError):
        next(items)
    list(items)
    assert wrapper.run.results[0].epoch_records == 96 - 13


class ToDevice:
    """Reads one batch ahead, and gives a copy in another container."""

    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        batches = ((batch["ids"].clone(),) for batch in self.loader)
        current = next(batches)
        for following in batches:
            yield current
            current = following
        yield current


class Unbatching(ToDevice):
    def __iter__(self):
        return ((row, torch.tensor(0)) for batch in self.loader for row in batch)


def test_an_unknown_wrapper_is_counted_by_the_loader_inside_it_unless_it_regroups():
    expected = ("declared-batching", 96)
    assert measured(ToDevice(make("flattened"))) == watched(ToDevice(make("flattened"))) == expected
    assert measured(ToDevice(make("flattened")), prefetch=2, cache=True) == expected
    squares = DataLoader(torch.zeros(96, 8, 8), batch_size=8)
    assert measured(Unbatching(squares)) == watched(Unbatching(squares)) == ("one-per-item", 96)


def test_a_loader_that_accelerate_has_prepared_is_counted_by_the_one_inside_it():
    accelerator = pytest.importorskip("accelerate").Accelerator(cpu=True)
    prepared = accelerator.prepare(make("flattened"))
    assert measured(prepared) == watched(prepared) == ("declared-batching", 96)


@pytest.mark.filterwarnings("ignore:.set_vital")
def test_counting_changes_neither_the_draws_nor_the_state_of_a_loader():
    stateful = pytest.importorskip("torchdata.stateful_dataloader")

    def run(wrap):
        torch.manual_seed(0)
        loader = stateful.StatefulDataLoader(RECORDS, 10, shuffle=True)
        wrapper = wrap(loader)
        batches = iter(wrapper)
        first = [next(batches).tolist() for _ in range(3)]
        state = wrapper.state_dict()
        wrapper.load_state_dict(state)
        return first, repr(state), [each.tolist() for each in wrapper], torch.rand(1).item()

    assert run(lambda loader: feedrate.watch(loader, quiet=True)) == run(lambda loader: loader)
