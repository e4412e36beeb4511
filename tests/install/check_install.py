"""`make check-install`: install feedrate as a user would, and use it.

It downloads gigabytes, so its name keeps it out of `make test`.
"""

import json
import os
import shutil
import sys

import pytest

from benchmarks.cluster import loopback
from tests.datasets.test_remote import s3  # noqa: F401
from tests.install.environments import LIMIT_SECONDS, ROOT, Environment, output_of, uv

pytestmark = pytest.mark.timeout(2 * LIMIT_SECONDS)

OLDEST_PYTHON = os.environ.get("OLDEST_PYTHON", "3.10")
NEWEST_PYTHON = os.environ.get("NEWEST_PYTHON", "3.15")
TEST_TOOLS = ("hypothesis", "markdown-it-py", "pytest", "pytest-timeout", "pytest-xdist")
LOWEST = ("--resolution", "lowest-direct", "--only-binary", ":all:", "-r", ROOT / "pyproject.toml")

MEASURE = ("measure", "--budget", "3s")
DIAGNOSE = ("diagnose", "--step-time", "2ms", "--budget", "12s")
PLAIN = """
    import time

    def fetch():
        time.sleep(0.004)

    def make():
        return (fetch() or 1 for _ in range(200))
"""
PIPELINES = {
    "tensorflow": """
        import tensorflow as tf

        def make():
            blur = lambda _: tf.reduce_sum(tf.random.normal((200, 200)))
            return tf.data.Dataset.range(2000).map(blur).batch(8)
    """,
    "torch": """
        import time, torch

        class Slow(torch.utils.data.Dataset):
            def __len__(self):
                return 400

            def __getitem__(self, index):
                time.sleep(0.001)
                return torch.tensor(index)

        def make():
            return torch.utils.data.DataLoader(Slow(), batch_size=8)
    """,
    "grain": """
        import time, grain

        def fetch(index):
            time.sleep(0.001)
            return index

        def make():
            return grain.MapDataset.range(2000).map(fetch).to_iter_dataset().batch(8)
    """,
}
# Grain reads its flags from absl, which a script has to parse.
SCRIPT = """
    import sys, time, source

    if flags := sys.modules.get("absl.flags"):
        flags.FLAGS.mark_as_parsed()
    for _ in source.make():
        time.sleep(0.002)
"""


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """Built from the source archive, so that a file which either of them lacks is missed."""
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--python", sys.executable, "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="session")
def bare(wheel, tmp_path_factory):
    env = Environment(tmp_path_factory.mktemp("bare")).install(wheel)
    env.write("source.py", PLAIN)
    for name, text in PIPELINES.items():
        env.write(f"uses_{name}.py", text)
    env.feedrate("generate", "sparse-tfrecord", "data", "--records", 2000)
    yield env
    shutil.rmtree(env.folder)


@pytest.fixture(params=["newest", "lowest"])
def with_extra(request, wheel, tmp_path):
    def install(extra):
        if request.param == "lowest" and extra == "torch":
            pytest.skip("an old PyTorch comes only with gigabytes of CUDA libraries")
        if request.param == "lowest":
            env = Environment(tmp_path, OLDEST_PYTHON).install(*LOWEST, "--extra", extra)
            env.install("--no-deps", wheel)
            if extra == "ray":  # Ray 2.30 itself does not start on the lowest protobuf
                env.install("protobuf==4.25.*")
        elif extra == "torch":
            env = Environment(tmp_path).install(wheel)
            env.pip_install("--constraint", tmp_path / "torch.txt", f"{wheel}[torch]")
        else:
            env = Environment(tmp_path).install(f"{wheel}[{extra}]")
        env.feedrate("generate", "sparse-tfrecord", "data", "--records", 2000)
        return env

    pins = (ROOT / "constraints.txt").read_text().splitlines()
    (tmp_path / "torch.txt").write_text(next(pin for pin in pins if pin.startswith("torch==")))
    yield install
    shutil.rmtree(tmp_path)


def test_the_demo_runs_from_a_wheel(bare):
    assert bare.feedrate("demo", "--html", "demo.html").stdout.startswith("Input-bound")
    assert "plotly" in (bare.folder / "demo.html").read_text()


def test_the_demo_runs_from_a_git_url(tmp_path):
    """This installs the last commit, whatever has been edited since."""
    env = Environment(tmp_path).install(f"git+{ROOT.as_uri()}")
    assert env.feedrate("demo").stdout.startswith("Input-bound")
    shutil.rmtree(tmp_path)


def test_the_other_commands_need_no_extra(bare):
    assert "2,000" in bare.feedrate("inspect", "data", "--verify").stdout
    bare.rated(*MEASURE, "data", "-o", "run.json", "--trace", "trace.json")
    assert "decode" in bare.feedrate("trace", "trace.json").stdout
    assert "records/s" in bare.feedrate("report", "run.json").stdout
    bare.rated("compare", "source.py:make", "source.py:make", "--margin", "900%")
    bare.rated("micro", "source.py:fetch", "--budget", "1s")
    for command in (["micro"], ["cores", 1], ["transfer", "--size-mb", 1]):
        run = bare.rated(*command, "--budget", "1s")
        reasons = " ".join(result["reason"] or "" for result in run["results"])
        assert "pip install 'feedrate[torch]'" in reasons
    bare.write("train.py", "import feedrate, source\nlist(feedrate.watch(source.make()))")
    bare.feedrate("watch", "-o", "watch.json", "--", bare.python, "train.py")
    assert json.loads((bare.folder / "watch.json").read_text())["results"][0]["rate"]


@pytest.mark.parametrize(
    ("extra", "command"),
    [
        *((name, f"measure uses_{name}.py:make") for name in PIPELINES),
        ("torch", "diagnose uses_torch.py:make"),
        ("tensorflow", "measure data --set engine=tf-data"),
        ("tensorflow", "measure data --set engine=tf-queue"),
        ("torch", "measure data --set engine=torch"),
        ("torch", "compare data --candidate-set engine=torch"),
        ("tensorflow", "transfer --framework tensorflow"),
        ("tensorflow", "cores --use-devs"),
        ("tensorflow", "micro source.py:fetch --mode function"),
        ("torch", "cores --framework torch"),
        ("jax", "micro --framework jax"),
        ("jax", "micro source.py:fetch --profile profiles"),
        ("ray", "measure data --cluster auto"),
        ("s3", "inspect s3://bucket/data"),
    ],
)
def test_a_missing_extra_gives_its_install_line(bare, extra, command):
    assert f"pip install 'feedrate[{extra}]'" in bare.feedrate(*command.split(), code=2).stderr


@pytest.mark.parametrize("extra", ["tensorflow", "torch", "jax", "grain"])
def test_a_framework_needs_only_its_own_extra(with_extra, extra):
    env = with_extra(extra)
    if extra in PIPELINES:
        env.write("source.py", PIPELINES[extra])
        assert env.rated(*DIAGNOSE, "source.py:make")["diagnosis"]["stages"]
        env.write("train.py", SCRIPT)
        env.feedrate("watch", "-o", "watch.json", "--", env.python, "train.py")
        assert json.loads((env.folder / "watch.json").read_text())["results"][0]["rate"]
    if engines := {"tensorflow": "tf-data,tf-queue", "torch": "torch"}.get(extra):
        env.rated(*MEASURE, "data", "--set", f"engine={engines}")
    if extra != "grain":
        own = ("--framework", extra)
        env.rated("micro", *own)
        env.rated("cores", 1, "--size", 128, *own)
        env.rated("transfer", "--size-mb", 1, "--allocator", "glibc", *own)


def test_ray_needs_only_its_own_extra(with_extra):
    if reason := loopback.why_unavailable():
        pytest.skip(reason)
    env = with_extra("ray")
    measure = (env.python.with_name("feedrate"), "measure", "data", "--budget", "5s", "--json")
    done = output_of(env.python, "-m", "tests.install.on_ray", env.folder, *measure, cwd=ROOT)
    assert json.loads(done.stdout)["results"][0]["rate"]


def test_s3_needs_only_its_own_extra(with_extra, s3):  # noqa: F811
    env = with_extra("s3")
    for path in (env.folder / "data").iterdir():
        s3.put_object(Bucket="data", Key=f"train/{path.name}", Body=path.read_bytes())
    assert env.rated(*MEASURE, "s3://data/train")["results"][0]["epoch_records"] == 2000


@pytest.mark.parametrize("versions", ["lowest", "newest"])
def test_the_core_tests_pass(wheel, tmp_path, versions):
    if versions == "lowest":
        env = Environment(tmp_path, OLDEST_PYTHON).install(*LOWEST).install("--no-deps", wheel)
    else:
        env = Environment(tmp_path, NEWEST_PYTHON).install(wheel)
    env.install(*TEST_TOOLS)
    options = ("-q", "-n", 3, "--dist", "loadfile", "-p", "no:cacheprovider")
    output_of(env.python, "-m", "pytest", *options, "@tests/core.txt", cwd=ROOT)
    shutil.rmtree(tmp_path)
