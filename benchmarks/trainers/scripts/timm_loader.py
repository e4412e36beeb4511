"""timm's `create_loader`, with the flags of timm's own training script."""

import argparse

import stopwatch
import torch
from PIL import Image
from timm.data import create_loader

# The loader's last stage stands for work on a device. More threads would only spin.
torch.set_num_threads(1)


class Pictures(torch.utils.data.Dataset):
    transform = None

    def __init__(self, length):
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        stopwatch.read()
        return self.transform(Image.new("RGB", (48, 48), (index % 256, 0, 0))), index


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("-j", "--workers", type=int, default=1)
    parser.add_argument("--use-multi-epochs-loader", action="store_true")
    parser.add_argument("--pictures", type=int, default=200_000)
    args = parser.parse_args()
    loader = create_loader(
        Pictures(args.pictures),
        input_size=(3, 32, 32),
        batch_size=12,
        is_training=True,
        re_prob=0.25,
        num_workers=args.workers,
        device=torch.device("cpu"),
        use_multi_epochs_loader=args.use_multi_epochs_loader,
    )
    while True:
        for _, labels in stopwatch.unless_free(loader):
            stopwatch.step(len(labels))
