"""The dataset and the model that the PyTorch scripts share."""

import stopwatch
import torch

# An epoch of this many outlasts any run here.
LONG_EPOCH = 200_000
# The model stands for one on a device. More threads would only spin beside the workers.
torch.set_num_threads(1)


class Records(torch.utils.data.Dataset):
    def __init__(self, length=LONG_EPOCH):
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        stopwatch.read()
        return {"features": torch.full((8,), index / self.length), "labels": index % 2}


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 2)

    def forward(self, features, labels):
        stopwatch.step(len(labels))
        return {"loss": torch.nn.functional.cross_entropy(self.layer(features), labels)}


def train(batches):
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for batch in batches:
        model(**batch)["loss"].backward()
        optimizer.step()
        optimizer.zero_grad()
