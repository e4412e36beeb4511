"""From a slow script to a flag and a patch that give the proven settings."""

import json
import subprocess

import pytest

DATA = """
    import argparse, sys, time
    from torch.utils.data import DataLoader

    class Slow:
        def __len__(self):
            return 4000

        def __getitem__(self, index):
            time.sleep(0.008)
            return index
"""
LOOP = """
        print("workers", loader.num_workers)
        for batch in [] if args.dry else loader:
            time.sleep(0.02)

    if __name__ == "__main__":
        parser = argparse.ArgumentParser()
        parser.add_argument("-j", "--workers", type=int, default=0)
        parser.add_argument("--dry", action="store_true")
        main(parser.parse_args())
"""
BATCHES = """
    import random, sys, time

    def get_batch(split):
        time.sleep(0.02)
        return [split] * 8

    for step in range(int(sys.argv[1])):
        batch = get_batch("train")
        assert batch == ["train"] * 8
        time.sleep(0.02)
        if step % 200 == 5:
            assert get_batch("val") == ["val"] * 8
    print("done")
"""


def script(workers):
    return f"{DATA}\n    def main(args):\n        loader = DataLoader(Slow(), 4{workers}){LOOP}"


def output_of(shell, *words):
    done = subprocess.run(words, cwd=shell.folder, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    return done.stdout


def proven(shell, *arguments):
    done = shell.run("diagnose", "--patch", "fix.diff", "-o", "run.json", *arguments)
    assert done.returncode == 0, done.stderr
    diagnosis = json.loads((shell.folder / "run.json").read_text())["diagnosis"]
    return next(each for each in diagnosis["findings"] if each["proof"]), done.stdout


def test_a_flag_is_handed_over_as_it_was_typed_and_an_earlier_patch_goes(shell):
    pytest.importorskip("torch")
    shell.write("train.py", script(", num_workers=args.workers"))
    shell.write("fix.diff", "# A fix that feedrate has proven. Apply it with: git apply FILE\n")
    command = [shell.python, "train.py", "-j", "0"]
    finding, text = proven(shell, "--stop", "--", *command)
    workers = finding["settings"]["num_workers"]
    assert finding["flag"] == ["-j", str(workers)]
    assert f"-j {workers}  (now 0; train.py:14)" in text
    assert output_of(shell, *command, "--dry", *finding["flag"]) == f"workers {workers}\n"
    if len(finding["settings"]) == 1:
        assert "There is no patch, as the fix is all in the flag." in text
        assert not (shell.folder / "fix.diff").exists()


def test_a_source_is_patched_and_not_touched(shell):
    pytest.importorskip("torch")
    shell.write("data.py", f"{DATA}\n    def loader():\n        return DataLoader(Slow(), 4)\n")
    before = (shell.folder / "data.py").read_bytes()
    finding, text = proven(shell, "data.py:loader", "--step-time", "20ms", "--budget", "40s")
    assert (finding["flag"], (shell.folder / "data.py").read_bytes()) == (None, before)
    assert "git apply fix.diff" in text
    output_of(shell, "git", "apply", "fix.diff")
    read = "import data; print(data.loader().num_workers)"
    assert int(output_of(shell, shell.python, "-c", read)) == finding["settings"]["num_workers"]


def test_a_function_is_prefetched_by_ordinary_python(shell):
    shell.write("train.py", BATCHES)
    command = [shell.python, "train.py", "5000"]
    finding, _ = proven(shell, "--stop", "--loader", "train.py:get_batch", "--", *command)
    assert "get_batch = prefetched(get_batch, 'train')" in finding["fix"]
    output_of(shell, "git", "apply", "fix.diff")
    patched = (shell.folder / "train.py").read_text()
    assert "ThreadPoolExecutor" in patched
    assert "feedrate" not in patched
    assert output_of(shell, shell.python, "train.py", "20") == "done\n"


def test_watch_names_the_flag_and_calls_it_unproven(shell):
    pytest.importorskip("torch")
    shell.write("train.py", script(", num_workers=args.workers").replace("4000", "600"))
    done = shell.run("watch", "-o", "run.json", "--", shell.python, "train.py")
    findings = json.loads((shell.folder / "run.json").read_text())["diagnosis"]["findings"]
    finding = next(each for each in findings if each["flag"])
    assert (finding["flag"][0], finding["settings"], finding["proof"]) == ("--workers", None, None)
    assert f"--workers {finding['flag'][1]}  (unproven; now 0; train.py:14)" in done.stderr


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--patch", "notes.txt"], "not an earlier patch"),
        (["--patch", "train.py", "--force"], "would overwrite the source"),
        (["--patch", "a.out", "-o", "a.out"], "-o and --patch both name"),
        (["--patch", "no/fix.diff"], "is not a folder"),
    ],
)
def test_the_file_is_checked_before_the_command_runs(shell, options, complaint):
    shell.write("train.py", "open('ran', 'w')")
    shell.write("notes.txt", "--- a/mine\n")
    done = shell.run("diagnose", *options, "--", shell.python, "train.py")
    assert (done.returncode, complaint in " ".join(done.stderr.split())) == (2, True)
    assert sorted(each.name for each in shell.folder.iterdir()) == ["notes.txt", "train.py"]


def test_the_trainers_own_parser_has_the_flag(shell):
    pytest.importorskip("transformers")
    shell.env |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1"}
    shell.write(
        "train.py",
        """
        import time, torch
        from transformers import HfArgumentParser, Trainer, TrainingArguments

        class Slow(torch.utils.data.Dataset):
            def __len__(self):
                return 800

            def __getitem__(self, index):
                time.sleep(0.008)
                return {"x": torch.ones(2)}

        class Model(torch.nn.Linear):
            def forward(self, x):
                time.sleep(0.02)
                return {"loss": super().forward(x).sum()}

        (arguments,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
        Trainer(Model(2, 1), arguments, train_dataset=Slow()).train()
        """,
    )
    words = ["--output_dir", "out", "--report_to", "none", "--use_cpu", "--num_train_epochs", "1"]
    done = shell.run("watch", "-o", "run.json", "--", shell.python, "train.py", *words)
    assert done.returncode == 0, done.stderr
    findings = json.loads((shell.folder / "run.json").read_text())["diagnosis"]["findings"]
    assert next(each["flag"] for each in findings if each["flag"])[0] == "--dataloader_num_workers"
