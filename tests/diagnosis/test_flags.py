"""A flag is given only where adding it to the command sets the loader's argument."""

import pytest

from tests.diagnosis.fixed_script import Script

PARSER = "import argparse, sys\np = argparse.ArgumentParser()\n"
WORKERS = 'p.add_argument("-j", "--workers", type=int, default=0)\n'
PARSED = PARSER + WORKERS + "args = p.parse_args()\n"
USE = "DataLoader([], num_workers=args.workers)\n"


@pytest.fixture
def script(tmp_path):
    return Script(tmp_path)


@pytest.mark.parametrize(
    "code",
    [
        USE,
        "class Data:\n    def __init__(self, workers=2, **_):\n"
        "        self.save_hyperparameters()\n    def save_hyperparameters(self):\n"
        "        self.hparams = argparse.Namespace(workers=sys._getframe(1).f_locals['workers'])\n"
        "    def get(self):\n        return DataLoader([], num_workers=self.hparams.workers)\n"
        "Data(**vars(args)).get()",
        'kept = {}\nkept["workers"] = args.workers\n' + USE,
        "DataLoader([], 4, args.workers)",
        "n = int(args.workers)\nDataLoader([], num_workers=n)",
        'config = vars(args)\nDataLoader([], num_workers=config["workers"])',
        'DataLoader([], num_workers=getattr(args, "workers", 0))',
        "def main(opts):\n    DataLoader([], num_workers=opts.workers)\nmain(args)",
        "def make(data, n=2):\n    return DataLoader(data, num_workers=n)\nmake([], args.workers)",
        'more = {"num_workers": args.workers}\nDataLoader([], **more)',
        "def make(**more):\n    DataLoader([], **more)\nmake(num_workers=args.workers)",
        "class Own(DataLoader):\n    def __init__(self, *a, **k):\n"
        "        super().__init__(*a, **k)\nOwn([], num_workers=args.workers)",
        "class Data:\n    def __init__(self, n):\n        self.n = n\n    def train(self):\n"
        "        return DataLoader([], num_workers=self.n)\nData(args.workers).train()",
        "class Data:\n    def __init__(self, o):\n        self.o = o\n    def get(self):\n"
        "        return DataLoader([], num_workers=self.o.workers)\nData(args).get()",
        "class Data:\n    def __init__(self, o):\n        self.n = o.workers\n    def get(self):\n"
        "        return DataLoader([], num_workers=self.n)\nData(args).get()",
    ],
)
def test_an_option_is_followed_to_the_loader(script, code):
    script.write(PARSED + code)
    fixed = script.fix(num_workers=6)
    assert (fixed.finding.flag, fixed.patch.changes) == (["--workers", "6"], ())
    assert fixed.finding.edits[0].now == {"num_workers": 0}


@pytest.mark.parametrize(
    "code",
    [
        PARSED + "DataLoader([], num_workers=args.workers // 4)",
        PARSED + "args.workers = args.workers // 4\n" + USE,
        PARSED + "args.workers //= 4\n" + USE,
        PARSED + "for k, v in {'workers': 0}.items():\n    setattr(args, k, v)\n" + USE,
        PARSED + "vars(args).update(workers=0)\n" + USE,
        PARSED + "n = args.workers\nif True:\n    n = 0\nDataLoader([], num_workers=n)",
        PARSED + "args = argparse.Namespace(workers=0)\n" + USE,
        PARSED + "import os\nDataLoader([], num_workers=int(os.environ.get('W', 0)))",
        PARSED + "DataLoader([], num_workers=0)",
        PARSER + WORKERS + "args = p.parse_args([])\n" + USE,
        PARSER + WORKERS + "sys.argv = ['train.py']\nargs = p.parse_args()\n" + USE,
        PARSER + "p.add_argument('--workers', default=0)\nargs = p.parse_args()\n" + USE,
        PARSED.replace("default=0", "default=0, choices=[0, 1]") + USE,
        PARSER + WORKERS + "p.add_argument('rest', nargs='...')\nargs = p.parse_args()\n" + USE,
        PARSED + "argparse.ArgumentParser().parse_args()\n" + USE,
        PARSER + WORKERS + "p.add_subparsers().add_parser('go')\nargs = p.parse_args()\n" + USE,
    ],
)
def test_the_line_is_given_where_the_flag_might_not_do_it(script, code):
    script.write(code)
    fixed = script.fix(num_workers=6)
    assert (fixed.finding.flag, fixed.finding.fix) == (None, "DataLoader(..., num_workers=6)")
    assert "DataLoader([], num_workers=6)" in fixed.text


@pytest.mark.parametrize(
    ("words", "flag"), [(["-j", "1"], "-j"), (["-j1"], "-j"), (["--workers=1"], "--workers")]
)
def test_the_flag_is_spelled_as_it_was_typed(script, words, flag):
    script.write(PARSED + USE)
    assert script.fix(*words, num_workers=6).finding.flag == [flag, "6"]


def test_an_option_that_another_module_computes_again_is_no_flag(script):
    (script.folder / "ranks.py").write_text("def share(given):\n    given.workers //= 4\n")
    script.write(PARSED + "import ranks\nranks.share(args)\n" + USE)
    assert script.fix(num_workers=6).finding.flag is None


def test_a_subcommand_takes_its_own_option(script):
    own = "top, p = p, p.add_subparsers().add_parser('go')\n"
    script.write(PARSER + own + WORKERS + "args = top.parse_args()\n" + USE)
    assert script.fix("go", num_workers=6).finding.flag == ["--workers", "6"]


def test_an_option_passes_a_parser_that_only_looks_for_a_config(script):
    first = "c = argparse.ArgumentParser(add_help=False)\nc.add_argument('--config')\n"
    script.write(PARSER + WORKERS + first + "args = p.parse_args(c.parse_known_args()[1])\n" + USE)
    assert script.fix("--config", "a", num_workers=6).finding.flag == ["--workers", "6"]


@pytest.mark.parametrize("command", [["bash", "run.sh"], ["sh", "-c", "python train.py"]])
def test_a_command_that_hands_no_words_on_gets_the_line(script, command):
    script.write(PARSED + USE)
    fixed = script.fix(command=command, num_workers=6)
    assert (fixed.finding.flag, "num_workers=6" in fixed.text) == (None, True)
    assert "--workers 6" in fixed.finding.edits[0].note


@pytest.mark.parametrize(
    ("option", "value", "flag"),
    [
        ("action='store_true'", True, ["--pin"]),
        ("action='store_false'", False, ["--pin"]),
        ("action='store_true', default=True", False, None),
        ("action=argparse.BooleanOptionalAction, default=True", False, ["--no-pin"]),
        ("type=bool, default=False", True, ["--pin", "True"]),
        ("type=bool, default=True", False, None),
        ("default=True", False, None),
    ],
)
def test_a_switch_is_given_only_in_a_way_that_turns_it(script, option, value, flag):
    added = f"p.add_argument('--pin', {option})\n"
    script.write(PARSER + added + "args = p.parse_args()\nDataLoader([], pin_memory=args.pin)")
    assert script.fix(pin_memory=value).finding.flag == flag


def test_a_patch_beside_a_flag_leaves_the_script_able_to_run_without_it(script):
    script.write(PARSED + USE)
    fixed = script.fix(num_workers=6, persistent_workers=True, prefetch_factor=8)
    assert [each.code for each in fixed.finding.edits] == [
        "--workers 6",
        "DataLoader(..., persistent_workers=args.workers > 0, "
        "prefetch_factor=8 if args.workers > 0 else None)",
    ]


def test_a_flag_that_needs_the_patch_is_put_in_the_patch(script):
    keep = "p.add_argument('--keep', action='store_true')\nargs = p.parse_args()\n"
    script.write(PARSER + keep + "DataLoader([], persistent_workers=args.keep)")
    assert script.fix(num_workers=6, persistent_workers=True).finding.flag is None


def test_no_workers_is_no_flag_where_the_call_needs_them(script):
    use = "DataLoader([], num_workers=args.workers, persistent_workers=True, prefetch_factor=4)"
    script.write(PARSED + use)
    fixed = script.fix("-j", "2", num_workers=0)
    assert fixed.finding.flag is None
    assert "num_workers=0, persistent_workers=False, prefetch_factor=None)" in fixed.text


def test_the_other_readers_of_a_flag_are_named(script):
    script.write(PARSED + USE + USE + "print(args.workers)")
    assert script.fix(num_workers=6).finding.edits[0].note == "It is also read at train.py:7."


def test_no_text_or_large_number_of_the_command_line_leaves_the_process(script):
    secrets = "p.add_argument('--token')\np.add_argument('--pin', type=int)\n"
    script.write(PARSER + WORKERS + secrets + "args = p.parse_args()\n" + USE)
    sent = repr(script.loaders("--token", "hunter2", "--pin", "987654"))
    assert ("--workers" in sent, "hunter2" in sent, "987654" in sent) == (True, False, False)


def test_reading_the_variables_keeps_none_of_them_alive(script):
    code = """
import weakref
def main():
    model = set()
    alive = weakref.ref(model)
    DataLoader([], num_workers=args.workers)
    del model
    assert alive() is None
main()
"""
    script.write(PARSED + code)
    assert len(script.loaders()) == 1


HYDRA = """
import hydra
class Data:
    def __init__(self, workers=1):
        self.workers = workers
    def train(self):
        return DataLoader([], num_workers=self.workers)
def make(part):
    return DataLoader([], num_workers=part.workers)
@hydra.main(config_path=".", config_name="config", version_base=None)
def main(cfg):
    {}
main()
"""


@pytest.mark.parametrize(
    ("code", "words", "flag"),
    [
        ("DataLoader([], num_workers=cfg.data.workers)", [], ["data.workers=6"]),
        ("DataLoader([], num_workers=cfg['data'].get('workers'))", ["n=1"], ["data.workers=6"]),
        ("make(cfg.data)", ["data.workers=2"], ["data.workers=6"]),
        ("hydra.utils.instantiate(cfg.data).train()", [], ["data.workers=6"]),
        ("hydra.utils.instantiate(cfg.data, workers=0).train()", [], None),
        ("cfg.data.workers = 0; make(cfg.data)", [], None),
        ("make(cfg.data)", ["n=1", "--config-name", "config"], None),
    ],
)
def test_hydra_is_given_an_override(script, code, words, flag):
    pytest.importorskip("hydra")
    config = "n: 0\ndata:\n  _target_: __main__.Data\n  workers: ${n}\n"
    (script.folder / "config.yaml").write_text(config)
    script.write(HYDRA.format(code))
    assert script.fix(*words, num_workers=6).finding.flag == flag


CLICK = """
import click
@click.command()
@click.option("--jobs", default=0)
def main(jobs):
    DataLoader([], num_workers=jobs)
"""
TYPER = "import typer\ndef main(jobs: int = 0):\n    DataLoader([], num_workers=jobs)\n"
ABSL = """
from absl import app, flags
flags.DEFINE_integer("jobs", 0, "")
FLAGS = flags.FLAGS
def main(_):
    DataLoader([], num_workers=FLAGS.jobs)
"""


@pytest.mark.parametrize(
    ("library", "code", "flag"),
    [
        ("click", CLICK + "main()", ["--jobs", "6"]),
        ("click", CLICK + "main([])", None),
        ("typer", TYPER + "typer.run(main)", ["--jobs", "6"]),
        ("absl", ABSL + "app.run(main)", ["--jobs=6"]),
        ("absl", ABSL + "app.run(main, argv=['x'])", None),
    ],
)
def test_other_parsers_give_their_flags(script, library, code, flag):
    pytest.importorskip(library)
    script.write(code)
    assert script.fix(num_workers=6).finding.flag == flag
