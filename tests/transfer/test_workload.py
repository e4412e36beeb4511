import gc
import mmap
import sys
import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedrate.agent.errors import CaseFailedError
from feedrate.microbench.frameworks.arrays import PERIOD, Link, Pattern
from feedrate.microbench.transfer.transfer_trial import TransferSource, workload
from feedrate.model.transfer import DIRECTIONS, DTYPES, ELEMENT_BYTES, ROUTES
from feedrate.traces import flames


@pytest.fixture(autouse=True)
def collector_back_on():
    yield
    gc.enable()


def after_three_calls(link, direction, keeps_heap=False, elements=3 * PERIOD, **options):
    """As in a trial, where the first call is a slice of its own, and each slice ends in a check."""
    source = TransferSource(ROUTES[-1], direction, "float64", elements, **options)
    built = workload(source, link, keeps_heap=keeps_heap)
    calls = built.start_epoch()
    for _ in range(3):
        next(calls)
        built.verify()
    return built


class Through(Link):
    """Passes the array through a function, in either direction."""

    def __init__(self, function):
        self.function = function

    def sender(self, array):
        return lambda: self.function(array)

    def fetcher(self, pattern):
        return self.sender(pattern.array())


@given(st.sampled_from(DTYPES), st.integers(1, 3 * PERIOD), st.booleans(), st.data())
def test_a_pattern_notices_any_changed_element(dtype, elements, aligned, data):
    pattern = Pattern(dtype, elements, 1)
    array = pattern.array(aligned)
    assert (array.ctypes.data % 64 == 0) == aligned
    assert (array.flags.aligned, array.itemsize) == (True, ELEMENT_BYTES[dtype])
    assert pattern.matches(array)
    assert not Pattern(dtype, elements, 0).matches(array)
    index = data.draw(st.integers(0, elements - 1))
    array[index] = not array[index]
    assert not pattern.matches(array)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(("function", "shares"), [(np.copy, False), (np.ravel, True)])
def test_shared_memory_is_found_out_and_not_declared(direction, function, shares):
    built = after_three_calls(Through(function), direction)
    assert built.facts["shares_memory"] is shares


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(
    "damage",
    [
        lambda array: array.astype("float32"),
        lambda array: array.astype("float32").astype("float64"),
        lambda array: array[:-1].copy(),
        lambda array: np.roll(array, 65_536),
    ],
)
def test_contents_that_arrive_changed_fail_the_case(direction, damage):
    with pytest.raises(CaseFailedError, match="differs from what was sent"):
        after_three_calls(Through(damage), direction)


def test_a_send_that_works_only_once_fails_the_case():
    kept = []

    def cached(array):
        kept.append(array.copy())
        return kept[0]

    with pytest.raises(CaseFailedError):
        after_three_calls(Through(cached), "from-python")


def test_the_collector_is_off_in_the_timed_calls_and_warm_ups_come_first():
    collecting = []
    link = Through(lambda array: collecting.append(gc.isenabled()) or array.copy())
    after_three_calls(link, "from-python", warmup_calls=4)
    assert collecting == [True] * 5 + [False] * 3


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_a_growing_heap_is_grown_before_the_timed_calls():
    heap, calls = [], []

    def growing(array):
        calls.append(None)
        if len(heap) < 4:
            heap.append(array.copy())
        return heap[-1]

    after_three_calls(Through(growing), "from-python", keeps_heap=True, elements=5_000_000)
    # Four that grow, one that shows the end of it, and two timed ones.
    assert len(calls) == 7


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_a_path_that_is_known_to_copy_is_not_probed_again_but_is_still_checked(direction):
    calls = []
    link = Through(lambda array: calls.append(None) or array.copy())
    after_three_calls(link, direction, is_known_to_copy=True)
    assert len(calls) == 3
    with pytest.raises(CaseFailedError):
        after_three_calls(Through(np.negative), direction, is_known_to_copy=True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_the_page_faults_are_those_of_the_timed_calls():
    def faulting(array):
        with mmap.mmap(-1, 1000 * mmap.PAGESIZE, mmap.MAP_PRIVATE) as pages:
            pages.madvise(mmap.MADV_NOHUGEPAGE)
            pages[:: mmap.PAGESIZE] = bytes(1000)
        return array

    built = after_three_calls(Through(faulting), "from-python", warmup_calls=5)
    assert built.faults_per_item() == pytest.approx(1000, abs=20)


def test_a_flame_graph_is_as_wide_as_its_samples_and_keeps_names_as_text():
    drawing = ElementTree.fromstring(flames.svg({"main;a<script>&": 3, "main;b": 1}, "<t>"))
    widths = {
        frame[0].text.split(" (")[0]: float(frame[1].get("width")) / flames.WIDTH
        for frame in drawing.findall("{*}g")
    }
    assert widths == {"all": 1, "main": 1, "a<script>&": 0.75, "b": 0.25}
    assert ElementTree.fromstring(flames.svg({}, "idle")).findall("{*}g") == []
