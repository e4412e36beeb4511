"""`feedrate.watch(iterable)`."""

import random
import time

import numpy as np
import pytest

import feedrate
from feedrate.agent.timeline.watched_loop import Loop


class Batches:
    name = "mine"

    def __len__(self):
        return 12

    def __iter__(self):
        for number in range(12):
            time.sleep(0.002)
            yield np.full((4, 2), number)


def test_every_epoch_is_passed_on_untouched_and_counted(tmp_path, capsys):
    loader = feedrate.watch(Batches(), output=tmp_path / "run.json")
    for _ in range(2):
        assert [int(batch[0, 0]) for batch in loader] == list(range(12))
    assert (len(loader), loader.name) == (12, "mine")
    (result,) = feedrate.load(tmp_path / "run.json").results
    assert (result.loop.items, result.loop.epochs, result.trials[0].records) == (24, 2, 96)
    assert result.loop.where.startswith(__file__)
    assert {part.loader for part in loader.run.diagnosis.wall_clock} == {None, result.name}
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("of its time to data")) == ("", 1)


def test_an_iterator_stays_one_and_its_error_is_its_own(capsys):
    def failing():
        yield from range(3)
        raise KeyError("mine")

    items = feedrate.watch(failing(), quiet=True)
    assert iter(items) is items
    assert [next(items) for _ in range(3)] == [0, 1, 2]
    with pytest.raises(KeyError, match="mine"):
        next(items)
    assert items.run.diagnosis.stall_share is None
    assert items.run.results[0].reason.startswith("not observed")
    assert capsys.readouterr().err == ""


def test_a_loop_may_skip_a_bad_record_and_go_on():
    class Inverses:
        def __iter__(self):
            return map(lambda number: 6 // number, [1, 0, 2, 3])  # noqa: C417

    for source in (Inverses(), iter(Inverses())):
        items = iter(feedrate.watch(source, quiet=True))
        assert next(items) == 6
        with pytest.raises(ZeroDivisionError):
            next(items)
        assert list(items) == [3, 2]


def test_a_look_at_the_first_batch_does_not_use_up_the_report(capsys):
    states = random.getstate(), np.random.get_state()[1].tolist()
    loader = feedrate.watch(Batches())
    next(iter(loader))
    assert capsys.readouterr().err == ""
    for index, _ in enumerate(loader):
        if index == 9:
            break
    assert "of its time to data" in capsys.readouterr().err
    assert states == (random.getstate(), np.random.get_state()[1].tolist())


def test_a_fault_in_the_report_is_named_and_the_loop_goes_on(monkeypatch, capsys):
    monkeypatch.setattr("feedrate.api.watch_loop.run_of", lambda *_: 1 / 0)
    assert list(feedrate.watch(range(9))) == list(range(9))
    assert "could not report: ZeroDivisionError" in capsys.readouterr().err


def test_a_fault_in_the_hook_is_reported_and_the_loop_goes_on(monkeypatch):
    monkeypatch.setattr(Loop, "deliver", lambda *_: 1 / 0)
    items = feedrate.watch(list(range(9)), quiet=True)
    assert list(items) == list(items) == list(range(9))
    assert "ZeroDivisionError" in items.run.diagnosis.notes[0]


def test_a_loader_that_cannot_be_watched_from_the_start_is_still_passed_on(monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr("feedrate.agent.timeline.ring.Ring.create", full)
    assert list(feedrate.watch(range(9), quiet=True)) == list(range(9))


def test_what_cannot_be_iterated_is_refused():
    with pytest.raises(feedrate.FeedrateError, match="takes an iterable, not int"):
        feedrate.watch(3)
