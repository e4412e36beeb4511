"""Compare the readers side by side, and check that memory and opening scale.

    .venv/bin/python benchmarks/readers/run.py [PART...]

Where a reader has settings, one short trial of each picks its best. The figures then come from
new, interleaved trials, so that a lucky pick does not flatter it. Exits with 1 on a miss.
"""

import argparse
import math
import os
import pickle
import shutil
import sys
import tempfile
import zlib
from dataclasses import replace
from pathlib import Path

from feedrate.agent.case import Case
from feedrate.agent.timeline.marks import Length
from feedrate.agent.trial.sources import NamedSource
from feedrate.api.generate import generate
from feedrate.datasets import cases as datasets
from feedrate.datasets.dataset_source import DatasetSource
from feedrate.model import values
from feedrate.model.values import process as values_process
from feedrate.runners.local import LocalRunner
from feedrate.timing.goal import Goal
from feedrate.timing.observer import Observer
from feedrate.timing.sweep import Sweep

HERE = Path(__file__).resolve().parent
PETASTORM_PYTHON = HERE.parents[1] / ".venv-petastorm/bin/python"
CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()

# Trials have a fixed length, so the budget only ends a hang.
BUDGET_SECONDS = 120
SCREENING = Goal(BUDGET_SECONDS, Length(seconds=1.5), most_trials=1)
FINAL = Goal(BUDGET_SECONDS, Length(seconds=2), most_trials=4)
# Petastorm delivers in bursts of a row group, which only whole epochs are sure to average.
SCREENING_EPOCHS = Goal(BUDGET_SECONDS, Length(epochs=2), most_trials=1)
FINAL_EPOCHS = Goal(BUDGET_SECONDS, Length(epochs=3), most_trials=4)
# Against the fastest peers the margins are small, so these take more trials, of whole epochs.
PEER_TRIALS = 8
PEER_SECONDS = 2
# The peaks of two like trials differ by a few percent.
MOST_MEMORY_RATIO = 1.1
MANY_FILES = 10_000
MOST_OPEN_SECONDS = 10


def cases(path, python=None, **settings):
    source = DatasetSource(str(path))
    process = values_process(python, None)
    rows = values.combinations(settings)
    named = [Case(" ".join(f"{k}={v}" for k, v in r.items()), source, r, process) for r in rows]
    return datasets.prepare(source, named)[1]


def run(runner, goal, cases):
    sweep = Sweep(cases, goal, runner, Observer())
    sweep.run()
    for result in (results := sweep.results()):
        if result.status != "ok":
            sys.exit(f"{result.name} failed: {result.reason}")
        print(f"  {shown(result):>32} records/s  {result.name}", file=sys.stderr)
    print(file=sys.stderr)
    return results


def best(runner, cases, goal=SCREENING):
    rates = [result.rate.value for result in run(runner, goal, cases)]
    return cases[rates.index(max(rates))]


def shown(result):
    rate = result.rate
    return f"{rate.value:,.0f}" + (f" ({rate.low:,.0f}-{rate.high:,.0f})" if rate.low else "")


def ratio(label, faster, slower, least):
    found = faster.rate.value / slower.rate.value
    figures = f"{shown(faster)} vs {shown(slower)} records/s"
    return label, figures, f"{found:.2f}x", least and f">= {least}x", found >= (least or 0)


def native_cases(path, python=None, **settings):
    pools = ["none", "thread", "process"]
    return cases(path, python, engine="native", pool=pools, workers=CORES, **settings)


def against_petastorm(runner, path, label, least):
    """Single decoded rows from both, under the same interpreter and libraries."""
    if not PETASTORM_PYTHON.exists():
        sys.exit("This part needs Petastorm's environment. Run: make petastorm-env")
    pools = {"pool": ["none", "thread", "process"], "workers": [CORES, 2 * CORES]}
    native = best(runner, native_cases(path, PETASTORM_PYTHON, batch_size=None), SCREENING_EPOCHS)
    petastorm = best(
        runner, cases(path, PETASTORM_PYTHON, engine="petastorm", **pools), SCREENING_EPOCHS
    )
    pools = [case.settings["pool"] for case in (native, petastorm)]
    label = f"{label}: native ({pools[0]}) / Petastorm ({pools[1]})"
    yield ratio(label, *run(runner, FINAL_EPOCHS, [native, petastorm]), least)


def peer_cases(function, folder, framework=None, **arguments):
    """A case for each combination of the arguments that are tuples."""
    tuned = {name: list(value) for name, value in arguments.items() if isinstance(value, tuple)}
    process = replace(values_process(None, None), framework=framework)
    found = []
    for row in values.combinations(tuned):
        pickled = pickle.dumps({"folder": str(folder), **arguments, **row})
        source = NamedSource(str(HERE / "peers.py"), function, True, pickled)
        name = " ".join([function, *(f"{key}={value}" for key, value in row.items())])
        # A ragged column's values and offsets do not show how many records they hold.
        per_item = arguments["batch_size"] if function.startswith("tf") else None
        found.append(Case(name, source, {}, process, records_per_item=per_item))
    return found


def against(runner, label, folder, records, settings, peers, fields=()):
    """The native reader as it comes, and each peer at its best. `peers` has (cases, target)."""
    source = DatasetSource(str(folder), tuple(fields))
    native = Case("native", source, settings, values_process(None, None))
    (native,) = datasets.prepare(source, [native])[1]
    (pilot,) = run(runner, SCREENING_EPOCHS, [native])
    length = Length(epochs=math.ceil(PEER_SECONDS * pilot.rate.value / records))
    screening, final = (Goal(10 * BUDGET_SECONDS, length, most_trials=n) for n in (3, PEER_TRIALS))
    finalists = [best(runner, group, screening) for group, _ in peers]
    ours, *theirs = run(runner, final, [native, *finalists])
    for result, (_, least) in zip(theirs, peers, strict=True):
        if result.epoch_records != records:
            sys.exit(f"{result.name} gave {result.epoch_records} records of {records}")
        yield ratio(f"{label}: native / {result.name}", ours, result, least)


def parquet(runner, folder):
    records, settings = 8_000_000, {"batch_size": 1000}
    generate("table-parquet", folder, records=records, files=8)
    numbers = ["id", "label", "weight", *(f"x{index}" for index in range(6))]
    # The function, its categories, whether it checks page checksums, and the target.
    with_text = [
        ("pyarrow_dataset", False, False, 1),
        ("polars_streaming", False, None, 0.8),
        ("pyarrow_dataset", True, True, 1),
        ("pyarrow_dataset", True, False, 1),
        ("polars_streaming", True, None, 0.8),
    ]
    without = [
        ("pyarrow_dataset", False, True, 1),
        ("pyarrow_dataset", False, False, 1),
        ("polars_streaming", False, None, None),
    ]
    for fields, forms in (([*numbers, "category"], with_text), (numbers, without)):
        given = {"fields": fields, "read_rows": (20_000, 100_000), **settings}
        peers = []
        for function, categories, checksums, least in forms:
            form = {"categories": (categories,)} | (
                {} if checksums is None else {"checksums": (checksums,)}
            )
            peers.append((peer_cases(function, folder, **form, **given), least))
        label = f"Parquet, {len(fields)} columns"
        yield from against(runner, label, folder, records, settings, peers, fields)


def tfrecord(runner, folder):
    records = 400_000
    generate("sparse-tfrecord", folder, records=records, files=8)
    for compression, least in (("ZLIB", 1.5), ("", 1.2)):
        if not compression:
            inflate_all(folder)
        for batch_size in (100, 1000):
            settings = {"batch_size": batch_size}
            given = {
                "compression": compression,
                "files_at_once": (CORES, 2 * CORES, 4 * CORES),
                **settings,
            }
            peers = [(peer_cases("tf_data", folder, "tensorflow", **given), least)]
            label = f"sparse, {compression.lower() or 'plain'}, batches of {batch_size:,}"
            yield from against(runner, label, folder, records, settings, peers)


def webdataset(runner, folder):
    records, settings = 10_000, {"batch_size": 64}
    generate("webdataset", folder, records=records, image_size=256, image_format="jpeg")
    given = {"threads": (CORES, CORES + 1, 2 * CORES), **settings}
    peers = [
        (peer_cases("spdl_simplejpeg", folder, whole_batches=(whole,), **given), 1.1)
        for whole in (False, True)
    ]
    yield from against(runner, "WebDataset, 256-pixel JPEG", folder, records, settings, peers)


def inflate_all(folder):
    for path in list(folder.iterdir()):
        path.with_suffix("").write_bytes(zlib.decompress(path.read_bytes()))
        path.unlink()


def images(runner, folder):
    generate("petastorm", folder, records=2000)
    yield from against_petastorm(runner, folder, "image rows", 1.5)


def scalars(runner, folder):
    generate("petastorm", folder, rows="scalars", records=48_000, files=8)
    yield from against_petastorm(runner, folder, "scalar rows", 7)


def sparse(runner, folder):
    generate("sparse-tfrecord", folder, records=100_000)
    tf_data, tf_queue = run(
        runner, FINAL, cases(folder, engine=["tf-data", "tf-queue"], batch_size=100)
    )
    yield ratio("sparse: tf-data / tf-queue, both default", tf_data, tf_queue, 4)


def package(runner, folder):
    """On uncompressed files: the package cannot read zlib, and inflates gzip twice."""
    generate("sparse-tfrecord", folder, records=100_000)
    inflate_all(folder)
    # The package imports PyTorch, so it gets a parent of its own.
    (peer,) = peer_cases("tfrecord_package", folder, "torch", batch_size=100)
    native = best(runner, native_cases(folder, batch_size=100))
    label = f"sparse, plain: native ({native.settings['pool']}) / tfrecord package"
    yield ratio(label, *run(runner, FINAL, [native, peer]), 4)


def memory(runner, folder):
    """The small dataset is read ten times and the large one once, which is the same work.

    A file of the small one is larger than what is read ahead, which is some 10 MB of TFRecords.
    """
    for kind, records in [
        ("sparse-tfrecord", 200_000),
        ("table-parquet", 400_000),
        ("petastorm", 400),
    ]:
        small, large = folder / f"{kind}-small", folder / f"{kind}-large"
        generate(kind, small, records=records)
        if kind == "sparse-tfrecord":
            large.mkdir()
            for path in small.iterdir():
                (large / path.name).write_bytes(10 * path.read_bytes())
        else:
            generate(kind, large, records=10 * records)
        peaks = []
        for path, epochs in ((large, 1), (small, 10)):
            goal = Goal(BUDGET_SECONDS, Length(epochs=epochs), most_trials=1)
            case = replace(cases(path, batch_size=100)[0], name=path.name)
            peaks.append(run(runner, goal, [case])[0].peak_memory_bytes)
        found = peaks[0] / peaks[1]
        figures = f"{peaks[0] / 1e6:.0f} vs {peaks[1] / 1e6:.0f} MB"
        label = f"memory at 10 times the size: {kind}"
        yield (
            label,
            figures,
            f"{found:.2f}x",
            f"<= {MOST_MEMORY_RATIO}x",
            found <= MOST_MEMORY_RATIO,
        )


def files(runner, folder):
    for kind in ("sparse-tfrecord", "table-parquet", "webdataset", "image-folder"):
        options = {"image_size": 8} if kind in ("webdataset", "image-folder") else {}
        generate(kind, folder / "one", records=1, **options)
        (original,) = (path for path in (folder / "one").rglob("*") if path.is_file())
        (many := folder / kind).mkdir()
        for index in range(MANY_FILES):
            shutil.copyfile(original, many / f"{index:05d}-{original.name}")
        shutil.rmtree(folder / "one")
        goal = Goal(BUDGET_SECONDS, Length(items=20), most_trials=1)
        (result,) = run(runner, goal, [Case(kind, DatasetSource(str(many)))])
        seconds = result.setup_seconds + result.first_item_seconds
        label = f"{MANY_FILES:,} files: {kind}"
        target = f"<= {MOST_OPEN_SECONDS} s"
        yield (
            label,
            "open and first batch",
            f"{seconds:.1f} s",
            target,
            seconds <= MOST_OPEN_SECONDS,
        )


PARTS = {
    part.__name__: part
    for part in (parquet, tfrecord, webdataset, images, scalars, sparse, package, memory, files)
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; all by default")
    names = parser.parse_args().parts or list(PARTS)
    if unknown := [name for name in names if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}. The parts are: {', '.join(PARTS)}")
    rows = []
    with LocalRunner() as runner:
        for name in names:
            print(f"{name}:", file=sys.stderr)
            with tempfile.TemporaryDirectory(prefix="feedrate-") as folder:
                rows += PARTS[name](runner, Path(folder))
    print("| check | figures (95% interval) | result | target | met |\n" + "| --- " * 5 + "|")
    for *texts, target, met in rows:
        verdict = [target, "yes" if met else "NO"] if target else ["none", ""]
        print("|", " | ".join([*texts, *verdict]), "|")
    return 0 if all(row[-1] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
