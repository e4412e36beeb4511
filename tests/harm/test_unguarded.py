"""A script without `if __name__ == "__main__"` is never made to train again."""

import ast
import textwrap

import pytest

from feedrate.workloads.training_code import without_training

SET_UP = """
import os, wandb
os.environ["OMP_NUM_THREADS"] = "1"
data = Pictures()
loader = DataLoader(data)
model = Net()
"""
LOOP = "for x in loader:\n    model(x).backward()\n"


def kept(rest, wanted="loader"):
    """What is left of the statements after the set-up, or None if the file is run whole."""
    tree = ast.parse(SET_UP + textwrap.dedent(rest))
    trimmed, line = without_training(tree, [wanted])
    assert trimmed.body[:5] == tree.body[:5]
    return None if line is None else [ast.unparse(each) for each in trimmed.body[5:]]


@pytest.mark.parametrize(
    "training",
    [
        LOOP,
        "while True:\n    x = next(batches)\n    scaler.scale(loss).backward()",
        "for epoch in range(9):\n    run()\n    torch.save(model, 'best.pt')",
        "with open('log', 'w') as log:\n    for x in loader:\n        log.write(step(x))",
        "for x in tqdm(loader):\n    step(x)",
        "model.fit(loader)",
        "history = model.fit(x, y, epochs=3)",
        "L.Trainer(max_epochs=3).fit(model, datamodule=module)",
        "trainer.train()",
        "train(model, loader)",
        "engine.main()",
        "try:\n    go(model)\nfinally:\n    for x in loader:\n        loss.backward()",
    ],
)
def test_training_and_what_follows_it_are_left_out(training):
    assert kept(f"{training}\nevaluate(model)\nloader = None") == []


def test_training_is_found_through_the_files_own_functions_and_methods():
    coach = (
        "class Coach:\n\n    def go(self):\n        for x in self.data:\n            x.backward()"
    )
    start = "def start():\n    Coach().go()"
    assert kept(f"{coach}\n{start}\nstart()") == [coach, start]
    assert kept(f"{coach}\n{start}\ncoach = Coach()") is None


@pytest.mark.parametrize(
    "rest",
    [
        f"if __name__ == '__main__':\n{textwrap.indent(LOOP, '    ')}",
        f"def train():\n{textwrap.indent(LOOP, '    ')}",
        "for x in loader:\n    print(x.shape)\n    break",
        "first = next(iter(loader))",
        "for x in loader:\n    total += x.sum()\ndata.mean = total / len(data)",
        "for i in range(9):\n    np.save(f'{i}.npy', picture(i))",
        "scaler.fit(table)\nmodel.train()\na, b = train_test_split(data)",
        "model(example).backward()",
        "def main():\n    print('ready')\nmain()",
    ],
)
def test_a_file_that_does_not_train_is_run_whole(rest):
    assert kept(rest) is None


def test_a_training_scripts_logs_are_not_opened_and_its_settings_are_made():
    before = "log = open('m.csv', 'w')\nlog.write('step')\nwandb.init()\nset_num_threads(1)\n"
    assert kept(before + LOOP) == ["set_num_threads(1)"]


def test_a_source_that_stands_after_the_training_is_made_with_what_it_needs():
    after = ["size = 8", "test = DataLoader(data, size)"]
    assert kept(LOOP + "\n".join([*after, "report = score(test)"]), "test") == after


SCRIPT = """
    import time
    def make():
        for number in range(50):
            time.sleep(0.001)
            yield number
    def spawning():
        import multiprocessing
        multiprocessing.get_context("spawn").Process(target=print).start()
        return make()
    open("started", "a").close()
    for epoch in range(1000):
        inner = make()
        list(inner)
        open("best.pt", "w").close()
"""


@pytest.mark.parametrize(
    ("source", "code", "words"),
    [
        ("train.py:make", 0, "records/s"),
        ("train:make", 0, "records/s"),
        ("data.py:make", 0, "records/s"),
        ("train.py:inner", 2, "feedrate diagnose -- python"),
        ("train.py:spawning", 1, "Each worker would run train.py again"),
    ],
)
def test_a_source_is_had_without_its_scripts_training_or_is_refused(shell, source, code, words):
    shell.write("train.py", SCRIPT)
    shell.write("data.py", "def make():\n    import train\n    return train.make()")
    done = shell.run("measure", source, "--steps", 20, "--budget", "1s")
    assert (done.returncode, words in done.stdout + done.stderr) == (code, True)
    assert not {"started", "best.pt"} & {path.name for path in shell.folder.iterdir()}


def test_training_that_the_file_does_not_show_is_stopped_at_its_first_steps(shell):
    script = """
        import torch
        optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
        loader = range(100)
        [optimizer.step() for _ in loader]
        open("best.pt", "w")
    """
    shell.write("train.py", script)
    done = shell.run("measure", "train.py:loader")
    assert (done.returncode, "began to train" in done.stderr) == (2, True)
    assert not (shell.folder / "best.pt").exists()


FORK_SERVER = """
import multiprocessing, time, feedrate

def batches():
    worker = multiprocessing.get_context("forkserver").Process(target=int)
    worker.start()
    worker.join()

class Loader:
    starts_workers = {guarded}
    def __iter__(self):
        if self.starts_workers:
            batches()
        self.starts_workers = True
        for number in range(10**6):
            time.sleep(0.002)
            yield number

if {condition}:
    print("training", file=open("runs", "a"))
    for _ in feedrate.watch(Loader()):
        time.sleep(0.002)
"""


@pytest.mark.parametrize("guarded", [True, False])
def test_a_held_scripts_trials_use_a_fork_server_only_behind_a_guard(shell, guarded):
    condition = "__name__ == '__main__'" if guarded else "True"
    shell.write("train.py", FORK_SERVER.format(guarded=guarded, condition=condition))
    done = shell.run("diagnose", "--budget", "6s", "--", shell.python, "train.py")
    assert (shell.folder / "runs").read_text() == "training\n"
    assert "ChildProcessError" not in done.stdout + done.stderr
    assert ("Each worker would run train.py again" in done.stderr) != guarded
