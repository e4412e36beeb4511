import json
import subprocess

import lightning
import pytest
import pytorch_lightning
from torch.utils.data import DataLoader

import feedrate
from tests.cli.test_diagnose_job import OWN_NETWORK
from tests.trainers import stacks

MODULE = """
    import lightning
    from torch.utils.data import DataLoader

    class Data(lightning.LightningDataModule):
        def setup(self, stage):
            self.records = range(60 if stage == "fit" else 0)

        def train_dataloader(self):
            return DataLoader(self.records, batch_size=6)
"""


def test_a_data_module_is_a_source_whose_loader_takes_settings(shell):
    shell.write("data.py", MODULE)
    result = shell.result("data.py:Data", "--set", "batch_size=20", "--epochs", 2, "--budget=3s")
    assert (result["epoch_records"], stacks.records_per_item(result)) == (60, 20)


@pytest.mark.parametrize("package", [lightning, pytorch_lightning])
def test_a_configured_module_is_set_up_only_by_its_trainer(package):
    class Data(package.LightningDataModule):
        def setup(self, stage):
            self.records = range(8)

        def train_dataloader(self):
            return {"a": DataLoader(self.records), "b": DataLoader(self.records)}

    module = Data()
    changed = feedrate.configure(feedrate.configure(module, {"batch_size": 4}), {"num_workers": 1})
    assert not hasattr(changed, "records")
    changed.setup("fit")
    assert [(len(e), e.num_workers) for e in changed.train_dataloader().values()] == [(2, 1)] * 2
    assert vars(module).keys() == vars(Data()).keys()


def test_a_module_without_a_training_loader_is_refused_as_that():
    with pytest.raises(feedrate.FeedrateError, match="has no train_dataloader"):
        feedrate.measure(lightning.LightningDataModule(), budget="1s")


def test_under_ddp_settings_outlast_the_rebuilding_and_the_fix_is_at_the_users_line(shell):
    script = stacks.with_scripts(shell).folder / "lightning_ddp.py"
    configured = 'datamodule=__import__("feedrate").configure(Data(), {"num_workers": 1})'
    script.write_text(script.read_text().replace("datamodule=Data()", configured))
    watch = ("-m", "feedrate", "watch", "--steps=25", "--stop", "-o", "run.json", "--")
    command = [*OWN_NETWORK, shell.python, *watch, shell.python, script.name]
    done = subprocess.run(
        command, cwd=shell.folder, env=shell.env, capture_output=True, timeout=200
    )
    assert done.returncode == 0, done.stderr
    run = json.loads((shell.folder / "run.json").read_text())
    assert [each["settings"]["num_workers"] for each in run["results"]] == [1, 1]
    assert {each["loop"]["where"].rpartition("/")[2] for each in run["results"]} == {
        "lightning_ddp.py:14"
    }
