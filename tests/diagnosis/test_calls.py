"""Single calls in real pipelines: their survey, their replay, and making them once."""

import argparse
import ast
import dataclasses
import inspect
import textwrap

import numpy as np
import pytest
from scipy import sparse

from feedrate.agent.calls import rewriting, shortcuts, sites, values
from feedrate.agent.calls.survey import Survey, SurveyTask
from feedrate.agent.case import Case
from feedrate.agent.errors import UsageError
from feedrate.agent.profile import LineCost
from feedrate.agent.record_check.digest_task import DigestTask
from feedrate.agent.trial.sources import NamedSource
from feedrate.diagnosis import call_advice, digests
from feedrate.diagnosis.calls import Calls
from feedrate.diagnosis.candidates import ranked
from feedrate.diagnosis.causes.table import candidates_in
from feedrate.diagnosis.fixes import Change
from feedrate.diagnosis.follow_ups import with_unused
from feedrate.diagnosis.record_check import Different, RecordCheck, Same
from feedrate.diagnosis.trials import Trials, UnansweredError
from feedrate.runners.local import LocalRunner
from feedrate.timing.observer import Observer
from tests.diagnosis.made_up import evidence, profile, stage

SOURCE = """
    import copy, json, os, time
    import numpy as np

    HERE = os.path.dirname(__file__)
    TEMPLATE = [[number] for number in range(3000)]

    def table(size):
        time.sleep(0.004)  # table
        return {str(number): number for number in range(size)}

    def clip(index):
        time.sleep(0.004)  # clip
        return np.full((400, 80), index, np.float32)

    def batches(make, count=40):
        for start in range(0, count, 4):
            yield np.stack([make(index) for index in range(start, start + 4)])

    def looked_up(index):
        return np.full(4, table(500)[str(index)])

    def windowed(index):
        whole = clip(index)
        return whole[index : index + 16].copy()

    def averaged(index):
        return clip(index).mean(axis=0)

    def grouped(index):
        return np.full(4, len(table(1 + index // 8)))

    def edited(index):
        record = copy.deepcopy(TEMPLATE)  # edited
        record.append(index)
        return np.array([len(record), index])

    def summed(index):
        total, seen = 0, []
        for number in range(20_000):  # summed
            total += number * index
        return np.array([total])

    def stored(index):
        value = clip(index)[0, :1]
        np.save(f"{HERE}/cache-{index}.npy", value)
        return value

    def stored_table(index):
        value = np.full(4, len(table(500)))
        np.save(f"{HERE}/table-{index}.npy", value)
        return value

    def guarded(index, is_noisy=False):
        if is_noisy:
            noise = 1
        try:
            return np.asarray(clip(index)[0] + noise if is_noisy else clip(index)[0])
        except Exception:
            open(f"{HERE}/failed", "w").close()
            raise

    def centred(index):
        whole = clip(index)
        return whole.mean(axis=0) - whole[0]

    def mapped_rows():
        paths = [f"{HERE}/rows-{number}.npy" for number in range(2)]
        for path in paths:
            if not os.path.exists(path):
                np.save(path, np.arange(400_000.0).reshape(-1, 4))
        def row(index):
            first, second = [np.load(path, mmap_mode="r") for path in paths]  # mapped
            return np.array(first[index]) + np.array(second[index])
        return batches(row)

    def unheard(index):
        sound = clip(index)
        return np.full(4, index)

    def defaulted(index):
        sound = clip(index)
        if sound is None:
            sound = np.full((400, 80), index, np.float32)
        return sound[0]

    def cycled(index):
        return clip(index % 4)[0]

    def paired(index):
        low, high = (shaped(side) for side in (2, 4))
        return np.concatenate([low.reshape(4), high.reshape(16)])

    def shaped(side):
        time.sleep(0.004)  # shaped
        return np.random.random((side, side))

    def sharded(index):
        shard = 1 + index // 1000
        return np.full(4, len(table(shard)))

    class Shards:
        def load(self): return table(self.shard)
        def __call__(self, index):
            self.shard = 1 + index // 8
            return np.full(4, len(self.load()))

    moving = Shards()

    def mapped():
        import datasets
        if not os.path.exists(f"{HERE}/rows"):
            datasets.Dataset.from_dict({"x": range(40)}).save_to_disk(f"{HERE}/rows")
        rows = datasets.load_from_disk(f"{HERE}/rows").map(lambda row: {"y": abs(row["x"])})
        return batches(lambda index: clip(rows[index]["y"])[0])

    class Reader:
        def __init__(self): self.lines = iter(range(10**6))
        def read(self):
            time.sleep(0.004)  # read
            return next(self.lines)

    def streamed():
        reader = Reader()
        return batches(lambda _: np.array([reader.read()]))

    def chunks(library, depth):
        values = np.random.default_rng(0).integers(0, 99, (64, 128, 128), np.int16)
        if library == "zarr":
            import zarr
            path = f"{HERE}/{depth}.zarr"
            array = zarr.create_array(path, data=values, chunks=(depth, 128, 128), overwrite=True)
        else:
            import h5py
            file = h5py.File(f"{HERE}/{depth}.h5", "w", rdcc_nbytes=0)
            array = file.create_dataset("x", data=values, chunks=(depth, 128, 128), compression=1)
        def frame(index):
            return array[index, ...]  # frame
        return batches(frame)

    class Records:
        def __init__(self, name): self.name = name
        def __len__(self): return 40
        def __getitem__(self, index): return globals()[self.name](index)

    def pipeline(name, start=None):
        if start is None:
            return batches(globals()[name])
        from torch.utils.data import DataLoader
        return DataLoader(Records(name), 4, num_workers=2, multiprocessing_context=start)
"""


class Subject:
    def __init__(self, runner, path, attribute, settings):
        self.path = path
        case = Case("x", NamedSource(str(path), attribute, True), settings)
        self.trials = Trials(case, 600.0, runner, Observer())

    def evidence(self, mark, record_bytes=16):
        """With all of the cost on the marked line, which a busy machine's sampler might blur."""
        calls = self.trials.ask({}, SurveyTask((str(self.path),), 0.0, 10), 1.0)
        lines = self.path.read_text().splitlines()
        (number,) = (n for n, text in enumerate(lines, 1) if text.endswith(f"# {mark}"))
        line = LineCost(f"{self.path}:{number}", "f", 1.0, 0.0, 1.0)
        only = dataclasses.replace(stage(cpu=4e-3, gil=1.0), lines=[line], where=line.where)
        return evidence(profile(only), record_bytes, calls=calls)

    def candidates(self, *arguments):
        return ranked(candidates_in(self.evidence(*arguments), is_tuning=True))

    def records(self, **settings):
        """The fingerprints of an epoch."""
        digest = self.trials.ask(settings, DigestTask(0, 600.0, epochs=1), 1.0)
        return digests.rows(digest, 0)[:, 0].tolist()


@pytest.fixture(scope="module")
def subject(tmp_path_factory):
    path = tmp_path_factory.mktemp("calls") / "records.py"
    path.write_text(textwrap.dedent(SOURCE))
    with LocalRunner() as runner:
        yield lambda attribute="pipeline", **given: Subject(runner, path, attribute, given)


@pytest.mark.parametrize("start", [None, "fork", "spawn"])
def test_a_call_with_one_result_is_named_and_made_once_with_the_same_records(subject, start):
    own = subject(name="looked_up", start=start)
    first, *others = own.candidates("table")
    assert (first.cause, first.call) == ("invariant-work", "table(...)")
    assert "slow-code" not in [each.cause for each in others]
    (change,) = first.changes
    assert own.records(**change.settings) == own.records()


def test_a_call_that_is_made_once_is_made_again_for_other_inputs(subject):
    own = subject(name="grouped")
    assert "invariant-work" not in [each.cause for each in own.candidates("table")]
    (call,) = (each for each in own.evidence("table").calls if each.label == "table(...)")
    assert own.records(once=f"{call.where}:table(...)") == own.records()


def test_files_that_are_mapped_for_each_record_are_opened_too_often_and_not_read_whole(subject):
    own = subject("mapped_rows")
    found = own.candidates("mapped", 32)
    assert found[0].cause == "invariant-work"
    assert not any(each.whole_bytes for each in own.evidence("mapped").calls)
    assert own.records(**found[0].changes[0].settings) == own.records()


def test_a_method_is_made_again_when_its_objects_attributes_change(subject):
    own = subject(name="moving")
    (call,) = (each for each in own.evidence("table").calls if each.label == "self.load()")
    assert call.has_same_inputs is False
    assert own.records(once=f"{call.where}:self.load()") == own.records()


def test_the_edit_names_an_input_that_may_change_later_in_the_epoch(subject):
    (change,) = subject(name="sharded").candidates("table")[0].changes
    assert change.code == "# Make this once for each shard.\ntable(...)"


def test_a_call_is_not_tried_once_where_its_records_would_be_stored(subject):
    own = subject(name="stored_table")
    (change,) = own.candidates("table")[0].changes
    with pytest.raises(UnansweredError, match=r"table-0\.npy"):
        own.records(**change.settings)


def test_a_probe_reads_no_variable_that_the_code_would_not(subject):
    own = subject(name="guarded")
    assert "np.asarray(...)" in [each.label for each in own.evidence("clip").calls]
    assert not (own.path.parent / "failed").exists()


def test_a_survey_uses_the_cache_that_hugging_face_has_built(subject):
    own = subject("mapped")
    own.records()
    caches = sorted(own.path.parent.glob("rows/cache-*"))
    assert "clip(...)" in [each.label for each in own.evidence("clip").calls]
    assert sorted(own.path.parent.glob("rows/cache-*")) == caches != []


def test_the_record_check_judges_a_call_that_is_made_once(subject):
    def judged(own, label, mark):
        (call,) = (each for each in own.evidence(mark).calls if each.label == label)
        change = Change({"once": f"{call.where}:{label}"})
        return RecordCheck(own.trials, None).judge(change)

    assert isinstance(judged(subject(name="looked_up"), "table(...)", "table"), Same)
    assert isinstance(judged(subject("streamed"), "reader.read()", "read"), Different)


@pytest.mark.parametrize(
    ("attribute", "given", "mark"),
    [("streamed", {}, "read"), ("pipeline", {"name": "edited"}, "edited")],
)
def test_a_reader_and_a_copy_that_is_then_changed_are_not_invariant(
    subject, attribute, given, mark
):
    assert subject(attribute, **given).candidates(mark)[0].cause == "slow-code"


def test_a_window_of_a_whole_clip_is_amplification_and_its_mean_is_not(subject):
    first = subject(name="windowed").candidates("clip", 16 * 80 * 4)[0]
    assert (first.cause, first.call) == ("read-amplification", "clip(...)")
    assert first.summary == "25 times as much is made as is used."
    for name in ("averaged", "centred"):
        assert subject(name=name).candidates("clip", 80 * 4)[0].cause == "slow-code"


@pytest.mark.parametrize("library", ["zarr", "h5py"])
def test_large_chunks_are_named_with_the_shape_that_fits(subject, library):
    first = subject("chunks", library=library, depth=32).candidates("frame", 2 * 128**2)[0]
    assert (first.cause, first.call) == ("read-amplification", "array[...]")
    assert first.summary.startswith("32 times")
    assert "chunks=(1, 128, 128)" in first.advice
    fitting = subject("chunks", library=library, depth=1).candidates("frame", 2 * 128**2)
    assert "read-amplification" not in [each.cause for each in fitting]


@pytest.mark.parametrize("start", [None, "fork", "spawn"])
def test_a_replayed_call_gives_its_recorded_results_in_turn(subject, start):
    own = subject(name="windowed", start=start)
    replayed = own.records(**own.candidates("clip", 16 * 80 * 4)[0].removal)
    assert len(replayed) == 40
    assert 1 < len(set(replayed)) <= 12


def test_a_call_that_serves_two_purposes_in_turn_is_replayed_in_step(subject):
    own = subject(name="paired")
    seen = own.evidence("shaped")
    removal = Calls(seen).removal([each for each in seen.calls if each.label == "shaped(...)"])
    assert len(own.records(**removal)) == 40


@pytest.mark.parametrize("name", ["unheard", "averaged", "defaulted", "cycled"])
def test_a_result_that_never_reaches_the_records_is_a_heavy_field(subject, name):
    own = subject(name=name)
    seen = with_unused(own.evidence("clip", 320), RecordCheck(own.trials, None))
    first = ranked(candidates_in(seen, is_tuning=True))[0]
    assert (first.cause == "heavy-field") == (name == "unheard")


def test_a_chain_of_calls_is_replayed_around_the_calls_within_it(subject):
    own = subject(name="averaged")
    seen = own.evidence("clip", 320)
    chain = [each for each in seen.calls if each.label.startswith("clip(...)")]
    assert len(chain) == 2
    assert len(set(own.records(replay=shortcuts.replay_value(chain)))) <= 12


def test_a_loop_is_replayed_by_what_it_leaves_in_its_variables(subject):
    own = subject(name="summed")
    first = own.candidates("summed")[0]
    assert (first.cause, first.call) == ("slow-code", "for ... in range(...)")
    replayed, real = own.records(**first.removal), own.records()
    assert replayed != real
    assert set(replayed) <= set(real)


def test_a_result_that_is_changed_later_is_replayed_as_a_copy(subject):
    own = subject(name="edited")
    assert own.records(**own.candidates("edited")[0].removal) == own.records()


def test_a_replayed_result_never_reaches_the_users_cache(subject):
    own = subject(name="stored")
    seen = own.evidence("clip")
    calls = Calls(seen)
    removal = calls.removal([each for each in seen.calls if each.label == "clip(...)"])
    with pytest.raises(UnansweredError, match=r"cache-0\.npy"):
        own.records(**removal)
    kept = {each.name: np.load(each)[0] for each in own.path.parent.glob("cache-*")}
    assert kept == {f"cache-{index}.npy": index for index in range(40)}


def test_a_call_that_is_not_there_is_a_clear_error(subject):
    own = subject(name="looked_up")
    with pytest.raises(UsageError, match=r"has no other\(\) on line 3"):
        own.records(once=f"{own.path}:3:other()")


@pytest.mark.parametrize("module", [argparse, ast, dataclasses, inspect, textwrap])
def test_any_source_still_compiles_with_each_site_probed(module, monkeypatch):
    survey = Survey((module.__file__,), "")
    monkeypatch.setattr(rewriting, "_hooks", [survey])
    tree = sites.rewritten(ast.parse(inspect.getsource(module)), module.__file__, survey.rewrite)
    assert compile(tree, module.__file__, "exec").co_consts
    assert len(survey.timed) > 100


@pytest.mark.parametrize(
    ("source", "label"),
    [
        ("self.client.get('https://host/?sig=secret', f(x))", "self.client.get(...)"),
        ("Image.open(path).resize((96, 96))", "Image.open(...).resize(...)"),
        ("self.frame.iloc[index, 2:]", "self.frame.iloc[...]"),
        ("'secret' in self.words", "... in self.words"),
        ("{key: f(key) for key in self.keys if key}", "[... for ... in self.keys]"),
    ],
)
def test_a_label_has_no_argument_and_no_literal(source, label):
    assert sites.label(ast.parse(source).body[0].value) == label


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, sparse.coo_matrix])
def test_a_sparse_result_is_as_large_as_its_stored_values(kind):
    assert values.size_of(kind(np.eye(3, 100_000))) == 3 * 8


def test_different_faults_get_different_advice(subject):
    call = subject(name="edited").evidence("edited").calls[0]
    seen = {
        ("copy.deepcopy", ("dict",)): "Copy only what you change",
        ("pandas.DataFrame.__getitem__", ("pandas.DataFrame", "int")): "to_numpy()",
        ("", ("pandas.Series", "int")): "groupby",
        ("torch.tensor", ("list",)): "torch.from_numpy",
        ("list.index", ("str",)): "dict or a set",
        ("", ("str", "list")): "dict or a set",
        ("PIL.JpegImageFile.resize", ("tuple",)): "draft",
        ("imread", ("str",)): "IMREAD_REDUCED",
        ("numpy.append", ("numpy.ndarray",)): "join them once",
        ("scipy.csr_matrix.__getitem__", ("scipy.csr_matrix", "int")): "matrix[indices]",
    }
    for (callee, operands), words in seen.items():
        own = dataclasses.replace(call, callee=callee, operands=operands)
        assert words in call_advice.for_calls([own], is_in_python=True)[1]
