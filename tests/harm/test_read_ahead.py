"""However a loader is read ahead, the loop gets the same items and sees the same position."""

import gc
import itertools
import os
import queue
import random
import signal
import types
import weakref

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedrate.agent.experiment import signals
from feedrate.agent.experiment.reach import Reach
from feedrate.agent.experiment.read_ahead import Fetch, Pass, Queues
from feedrate.agent.hook.named_calls import Calls
from feedrate.agent.hook.wrappers import Cursor
from feedrate.agent.loaders.loader import loader_for

NEXT = Fetch("__next__", next, StopIteration)


class Loop:
    """One loader's passes, as the hook makes them."""

    def __init__(self, loader):
        self.loader, self.queues = loader, Queues()
        self.open()

    def open(self):
        self.cursor = None
        self.cursor = Cursor(iter(self.loader))
        self.own = Pass(loader_for(self.loader).in_job(self.loader), self.cursor, True, self.queues)
        self.own.fetch = NEXT

    def read(self, items):
        return [self.own.read() for _ in range(items)]

    def take(self):
        try:
            return repr(self.own.take(self.cursor, NEXT))
        except StopIteration:
            self.open()
            return "end"
        except (ValueError, SystemExit) as error:
            return repr(error)


class Counting:
    """Its position is a number, its values are random, and one record is bad."""

    def __init__(self):
        self.position, self.random = 0, random.Random(0)

    def __iter__(self):
        self.position = 0
        return self

    def __next__(self):
        if self.position == 9:
            raise StopIteration
        self.position += 1
        if self.position == 4:
            raise ValueError("bad record")
        return self.position, self.random.random()


class Shuffled:
    """Its position is in a list, its items share a buffer, and it logs to a file."""

    def __init__(self):
        self.epoch, self.left, self.log = 0, [], open(os.devnull, "w")  # noqa: SIM115
        weakref.finalize(self, self.log.close)

    def __iter__(self):
        self.epoch += 1
        self.left[:] = range(self.epoch, self.epoch + 8)
        return self.items([0])

    def items(self, buffer):
        while self.left:
            buffer[0] = self.left.pop()
            print(buffer, file=self.log)
            yield buffer

    def state_dict(self):
        return {"left": list(self.left)}


class Continuing:
    """Each pass goes on with one source."""

    def __init__(self):
        self.source, self.position = iter(range(40)), 0

    def __iter__(self):
        for self.position in self.source:  # noqa: B020
            yield self.position


class Exiting:
    def __iter__(self):
        yield from range(5)
        raise SystemExit(3)


def seen(kind, actions, reads_ahead):
    loop, found = Loop(kind()), []
    for action in actions:
        if action == "take":
            found.append(loop.take())
        elif action == "break":
            loop.open()
        elif reads_ahead:
            loop.read(action)
        state = getattr(loop.loader, "state_dict", dict)()
        found.append((getattr(loop.loader, "position", None), state))
    return found


@pytest.mark.parametrize("kind", [Counting, Shuffled, Continuing, Exiting])
@settings(max_examples=120)
@given(st.lists(st.sampled_from(["take", "take", "take", "break", 1, 3, 12]), min_size=15))
def test_any_interleaving_gives_the_same_items_and_positions(kind, actions):
    actions = [*actions, *["take"] * 12]
    assert seen(kind, actions, True) == seen(kind, actions, False)


def test_a_pass_that_is_broken_off_frees_its_queue_and_its_loader():
    class Item:
        pass

    class Loader:
        def __iter__(self):
            return (Item() for _ in range(3))

    loop = Loop(Loader())
    loop.read(5)
    held = [weakref.ref(each) for each in (loop.loader, loop.own.entries[0].item)]
    gc.disable()
    try:
        loop.cursor = loop.loader = loop.own = None
        assert [each() for each in held] == [None, None]
    finally:
        gc.enable()


def test_a_look_through_another_iterator_takes_nothing_from_the_queue():
    loop = Loop(range(9))
    loop.read(4)
    own, cursor = loop.own, loop.cursor
    loop.open()
    assert (loop.take(), [own.take(cursor, NEXT) for _ in range(6)]) == ("0", list(range(6)))


def test_clearing_a_count_loses_no_item():
    class Reader:
        def __init__(self):
            self.reads, self.source = 0, iter(range(9))

        def __iter__(self):
            return self

        def __next__(self):
            self.reads += 1
            return next(self.source)

    loop = Loop(Reader())
    loop.read(4)
    found = [loop.take(), loop.take()]
    loop.loader.reads = 0
    assert [*found, *(loop.take() for _ in range(4))] == list("012345")


@pytest.mark.parametrize("step_draws", [False, True])
def test_a_generator_is_named_only_if_its_draws_come_in_another_order(step_draws):
    loop = Loop(random.random() for _ in range(9))
    loop.read(3)
    loop.take()
    if step_draws:
        random.random()
    loop.take()
    assert loop.queues.shared_generators == ({"random's global generator"} if step_draws else set())


def test_a_handler_that_saves_during_a_read_finds_the_loops_position():
    class Signalling(Counting):
        def __next__(self):
            item = super().__next__()
            signal.raise_signal(signal.SIGUSR1)
            return item

    loop, saved = Loop(Signalling()), []
    before = signal.signal(signal.SIGUSR1, lambda *_: saved.append(loop.loader.position))
    try:
        loop.read(3)
        with pytest.raises(signals.Signalled), signals.ending_the_wait():
            signal.raise_signal(signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert saved == [0, 0, 0, 0]


def test_a_handlers_error_is_known_though_it_has_put_the_old_handler_back():
    def handler(number, _frame):
        signal.signal(number, before)
        raise RuntimeError

    before = signal.signal(signal.SIGUSR1, handler)
    with pytest.raises(RuntimeError) as raised:
        signal.raise_signal(signal.SIGUSR1)
    with pytest.raises(ValueError, match="invalid") as other:
        int("x")
    assert [signals.is_an_interruption(each.value) for each in (raised, other)] == [True, False]


class Trainer:
    def __init__(self):
        self.step, self.options = 0, types.SimpleNamespace(length=8, rate=0.1)

    def get_batch(self):
        return [0] * self.options.length

    def train(self):
        self.step += 1
        self.options.rate /= 2


def test_only_what_the_loaders_code_names_counts_as_changed():
    trainer = Trainer()
    calls = Calls(Trainer.get_batch, "", ((), ()))
    calls.given = (trainer,), {}
    reach = Reach([calls])
    state = reach.state()
    trainer.train()
    calls.given, calls.ahead = ((trainer,), {}), 1
    assert reach.changed_since(state) is None
    trainer.options.length = 9
    assert reach.changed_since(state) == "`length`"


def test_a_generators_arguments_and_enclosing_variables_are_seen_to_change():
    length, replay = 1, []

    def batches(buffer):
        while True:
            yield buffer[:length]

    reach = Reach([batches(replay)])
    state = reach.state()
    replay.append(1)
    assert reach.changed_since(state) == "a list"
    length = 2
    assert reach.changed_since(state) == "`length`"


def test_a_stream_is_found_on_a_generators_stack_and_in_built_in_iterators():
    class Reader:
        def __init__(self):
            self.ready = queue.Queue()

        def __iter__(self):
            while self.ready:
                yield 1

    def cycle():
        for item in itertools.islice(Reader(), 9):  # noqa: UP028
            yield item

    next(batches := cycle())
    assert Reach([batches]).stream(is_indexed=False) == "a queue"
