"""Lightning with a LightningDataModule, on two ranks."""

import lightning
import torch
from records import Model, Records
from torch.utils.data import DataLoader


class Data(lightning.LightningDataModule):
    def setup(self, stage):
        self.records = Records()

    def train_dataloader(self):
        return DataLoader(self.records, batch_size=12, shuffle=True)


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = Model()

    def training_step(self, batch):
        return self.model(**batch)["loss"]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


if __name__ == "__main__":
    trainer = lightning.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, barebones=True
    )
    trainer.fit(Module(), datamodule=Data())
