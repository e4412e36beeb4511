"""`feedrate compare --commands` with real processes. tests/timing has its logic."""

import json
import signal
import time

import pytest

import feedrate
from feedrate.agent.errors import UsageError
from feedrate.comparison.command_run import Command, Order, Place, run_command
from feedrate.model import runfile
from feedrate.model.secrets.redaction import redact_command
from feedrate.report import markdown
from feedrate.report.kinds import document_of

COMPARE = ("compare", "--commands")
TRAIN = """
    import os, time

    def read():
        yield from ({"id": number} for number in range(8))

    print("the job's own output", flush=True)
    try:
        while True:
            for batch in read():
                with open("checkpoint", "w") as file:
                    file.write("half")
                    file.flush()
                    time.sleep(float(os.environ.get("STEP", 0.002)))
                    file.write(" and whole")
            time.sleep(float(os.environ.get("VALIDATION", 0)))
    finally:
        open("ended", "a").write("x")
"""


def test_a_slower_validation_fails_the_gate_and_every_run_ends_between_steps(shell):
    shell.write("job/train.py", TRAIN)
    old = f"cd job && API_TOKEN=hush-hush {shell.python} train.py; touch next"
    options = ("--candidate-env", "VALIDATION=0.15", "--max-slowdown", "5%", "--budget", "6s")
    outputs = ("--json", "-o", "run.json")
    done = shell.run(*COMPARE, old, "--loader", "job/train.py:read", *options, *outputs)
    assert done.returncode == 3, done.stderr
    assert "run for real" in done.stderr
    assert "hush" not in done.stdout + done.stderr
    (found,) = json.loads(done.stdout)["comparisons"]
    assert (found["verdict"], found["gate"]) == ("slower", "failed")
    assert found["records"] == {"outcome": "identical", "reason": "two epochs of 8"}
    assert found["candidate"] == f"{found['baseline']} VALIDATION=0.15"
    job = shell.folder / "job"
    assert (job / "checkpoint").read_text() == "half and whole"
    assert len((job / "ended").read_text()) >= 2 + 2 * found["pairs"]
    assert not (job / "next").exists()
    run = runfile.load(shell.folder / "run.json")
    assert b"Identical records" in markdown.render(document_of(run))
    assert [each.speedup.value for each in feedrate.compare(run, run).comparisons] == [1, 1]


def test_a_pass_for_statistics_over_the_training_loader_is_not_timed(shell):
    source = """
        import itertools, sys, time, types

        def read(items):
            for number in range(items):
                time.sleep(0.01)
                yield number

        nodes = []
        sys.modules["torch.autograd"] = types.SimpleNamespace(_get_sequence_nr=nodes.__len__)
        for epoch in itertools.count():
            for batch in read(20 if epoch else 40):
                nodes += [batch] * epoch
    """
    shell.write("train.py", source)
    path = shell.folder / "train.py"
    order = Order(
        is_enough=lambda run: bool(run.epoch_records or run.total_records > 25),
        most_seconds=60,
        patience_seconds=60,
        place=Place(0, 1, trains=True),
        wants_records=False,
    )
    run = run_command(Command("", f"{shell.python} {path}", {}, f"{path}:read"), order, print)
    assert (run.arrivals.epoch_records, run.place) == (20, order.place)


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("echo refused $API_TOKEN >&2; exit 7", "code 7. Its last output:\nrefused ***"),
        ("echo done", "no process below the command has loaded it"),
    ],
)
def test_a_command_that_cannot_be_timed_fails_with_its_last_output(command, said):
    run = feedrate.compare("false", command, commands=True, env={"API_TOKEN": "hush-hush"})
    assert [each.status for each in run.results] == ["skipped", "failed"]
    assert said in run.results[1].reason
    assert run.comparisons[0].speedup is None


def test_what_a_command_left_in_the_background_is_ended(shell):
    assert shell.run(*COMPARE, "true", "sleep 100 &").returncode == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_feedrates_end_leaves_nothing_running_and_cuts_no_file(shell, number):
    shell.write("train.py", TRAIN)
    command = f"STEP=0.2 {shell.python} train.py"
    with shell.start(*COMPARE, command, command, "--loader", "train.py:read") as process:
        shell.wait_until((shell.folder / "checkpoint").exists)
        process.send_signal(number)
        process.communicate(timeout=100)
    shell.wait_until(lambda: not shell.leftovers())
    assert process.returncode == (130 if number == signal.SIGINT else -number)
    assert (shell.folder / "checkpoint").read_text() == "half and whole"


def interrupt_when_it_prints(shell, source):
    """The output is read before the loaders are, so the first step is then still unseen."""

    def interrupt(_text):
        raise KeyboardInterrupt

    shell.write("train.py", source)
    shell.write("checkpoint", "")
    path = shell.folder / "train.py"
    order = Order(
        is_enough=lambda _run: False,
        most_seconds=60,
        patience_seconds=60,
        place=None,
        wants_records=False,
    )
    command = Command("", f"cd {shell.folder} && {shell.python} train.py", {}, f"{path}:read")
    with pytest.raises(KeyboardInterrupt):
        run_command(command, order, interrupt)


ALWAYS_WRITING = """
    import itertools, threading, time

    def read():
        yield from itertools.count()

    def train():
        for batch in read():
            with open("checkpoint", "r+") as file:
                file.write("half")
                file.flush()
                print("step")
                time.sleep(2)
                file.seek(0)
                file.write("done")
"""


def test_ctrl_c_in_the_first_step_lets_the_job_exit_after_it(shell):
    ending = """
    try:
        train()
    finally:
        open("ended", "w").close()
    """
    interrupt_when_it_prints(shell, ALWAYS_WRITING + ending)
    assert (shell.folder / "checkpoint").read_text() == "done"
    assert (shell.folder / "ended").exists()


def test_a_job_that_has_to_get_sigterm_gets_it_between_two_steps(shell):
    interrupt_when_it_prints(shell, ALWAYS_WRITING + "    threading.Thread(target=train).start()")
    assert (shell.folder / "checkpoint").read_text() == "done"


def test_a_job_whose_file_is_closed_for_only_microseconds_is_not_cut_by_a_kill(shell):
    shell.write("train.py", ALWAYS_WRITING + "    train()")
    shell.write("checkpoint", "")
    command = f"{shell.python} train.py"
    with shell.start(*COMPARE, command, command, "--loader", "train.py:read") as process:
        shell.wait_until((shell.folder / "checkpoint").read_text)
        time.sleep(0.5)  # for feedrate to note the job's processes
        process.kill()
        process.communicate(timeout=100)
    shell.wait_until(lambda: not shell.leftovers())
    assert (shell.folder / "checkpoint").read_text() == "done"


@pytest.mark.parametrize(
    ("texts", "options", "said"),
    [
        (["python a.py"], {}, "nothing to compare"),
        (["python a.py", ["python", "b.py"]], {}, "one quoted string"),
        (["python a.py", " "], {}, "one quoted string"),
        (["PYTHONPATH=old python a.py", "python a.py"], {}, "--candidate-env PYTHONPATH"),
        (["a", "b"], {"step_time": "20ms"}, "--step-time does not go with --commands"),
        (["a", "b"], {"candidate_settings": {"n": 1}}, "--candidate-set does not go"),
        (["a", "b"], {"micro": True}, "--micro does not go"),
        (["a", "b"], {"loader": "absent.py:read"}, "there is no file"),
    ],
)
def test_what_makes_no_sense_is_refused(texts, options, said):
    with pytest.raises(UsageError, match=said):
        feedrate.compare(*texts, commands=True, **options)


@pytest.mark.parametrize(
    "text",
    [
        "HF_TOKEN=hunter2 ./train",
        "export HF_TOKEN=hunter2 && train",
        "cd run;HF_TOKEN=hunter2 train",
        "cd run&&HF_TOKEN=hunter2 train",
        "torchrun train.py --password 'hunter2'",
        "train --data https://me:hunter2@localhost/a.tar",
        "bash -c 'WANDB_API_KEY=hunter2 python train.py'",
    ],
)
def test_a_commands_name_has_no_credential(text):
    assert "hunter2" not in redact_command(text)


@pytest.mark.parametrize(
    "text",
    [
        "cd new && W=4 torchrun --nproc-per-node 2 train.py --lr 0.1 | tee log.txt",
        """sh -c 'cd new && exec "$@"' sh python train.py""",
    ],
)
def test_a_harmless_command_keeps_its_text(text):
    assert redact_command(text) == text
