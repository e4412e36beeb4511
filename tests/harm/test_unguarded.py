"""A script without `if __name__ == "__main__"` is never made to train again."""

import ast
import textwrap

import pytest

from feedrate.agent.trial.training_code import without_training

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
        "model.fit(x, y, callbacks=[saver])",
        "for epoch in range(9):\n    data.shuffle()\n    for x in loader:\n        step(x)",
        "for data in loader:\n    step(data)",
        "for n in range(9):\n    step(next(loader))",
        "try:\n    go(model)\nfinally:\n    for x in loader:\n        loss.backward()",
    ],
)
def test_training_and_what_follows_it_are_left_out(training):
    assert kept(f"{training}\nevaluate(model)\ndata.save('state')") == []


def test_the_source_is_as_it_was_when_it_fed_the_model():
    assert kept(f"{LOOP}data.eval()\nloader = None") == []
    assert kept(f"{LOOP}for size in sizes:\n    data.size = size\n    engine.go(data)") == []


def test_a_source_that_is_built_further_after_a_pass_is_built_whole_or_not_at_all():
    more = ["data.transform = crop", "data.use(flip)", "loader = Prefetched(loader)"]
    assert kept("\n".join(["for x in loader:\n    show(x)", *more])) == more
    script = "a = A()\nfor x in a:\n    mean = x\n    np.save('m', mean)\na = Less(a, mean)"
    assert without_training(ast.parse(script), ["a"])[0].body == []


def test_a_name_that_the_training_also_uses_ties_nothing_to_it():
    needed = [
        "with open('sizes') as f:\n    size = f.read()",
        "def make():\n    return iter(range(size))",
    ]
    rest = ["with open('log', 'w') as f:\n    pass", *needed, "for iter in A:\n    x.backward()"]
    assert kept("\n".join(rest), "make") == needed


def test_training_is_found_through_the_files_own_functions_and_methods():
    coach = (
        "class Coach:\n\n    def go(self):\n        for x in self.data:\n            x.backward()"
    )
    start = "def start():\n    Coach().go()"
    assert kept(f"{coach}\n{start}\nstart()") == [coach, start]
    assert kept(f"{coach}\n{start}\ncoach = Coach()") is None
    assert kept(f"{coach}\n{start}\napp.run(start)") == [coach, start]
    go = "def go(batches):\n    for x in batches:\n        step(x)"
    assert kept(f"{go}\ngo(loader)") == [go]


@pytest.mark.parametrize(
    "rest",
    [
        f"if __name__ == '__main__':\n{textwrap.indent(LOOP, '    ')}",
        f"def train():\n{textwrap.indent(LOOP, '    ')}",
        "for x in loader:\n    print(x.shape)\n    break",
        "for n, x in enumerate(loader):\n    print(x)\n    break",
        "for x in loader.take(1):\n    print(x)",
        "for n in range(3):\n    print(loader.dataset[n])",
        "for stage in stages:\n    loader.append(stage)",
        "def add(to):\n    for stage in stages:\n        to.add(stage)\nadd(loader)",
        "for x in loader:\n    total += x.sum()\ndata.set_mean(total)",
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


@pytest.mark.parametrize(
    "training",
    [
        "import torch; sgd = torch.optim.SGD([torch.zeros(1)]); [sgd.step() for _ in range(99)]",
        "import keras; keras.Sequential().fit([1], [1])",
    ],
)
def test_training_that_the_file_does_not_show_is_stopped_at_its_first_steps(shell, training):
    script = f"loader = range(100)\n{training}\nopen('best.pt', 'w')"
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
def test_a_jobs_copies_use_a_fork_server_only_behind_a_guard(shell, guarded):
    condition = "__name__ == '__main__'" if guarded else "True"
    shell.write("train.py", FORK_SERVER.format(guarded=guarded, condition=condition))
    done = shell.run("diagnose", "--stop", "--budget", "6s", "--", shell.python, "train.py")
    assert (shell.folder / "runs").read_text() == "training\n"
    assert "ChildProcessError" not in done.stdout + done.stderr
    assert (
        "Each worker would run train.py again" in " ".join((done.stdout + done.stderr).split())
    ) != guarded
