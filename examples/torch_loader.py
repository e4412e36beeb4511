"""A PyTorch DataLoader that decodes and crops JPEG images.

feedrate measure examples/torch_loader.py:make_loader --set num_workers=0,1,2
"""

import io

import numpy as np
import torch
from pictures import make_jpegs
from PIL import Image
from torch.utils.data import DataLoader, Dataset


class Pictures(Dataset):
    def __init__(self, length):
        self.jpegs = make_jpegs()
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        image = Image.open(io.BytesIO(self.jpegs[index % len(self.jpegs)]))
        left, top = torch.randint(32, (2,)).tolist()
        pixels = np.array(image.crop((left, top, left + 96, top + 96)))
        return torch.from_numpy(pixels).permute(2, 0, 1), index % 10


def make_loader(length=1000):
    return DataLoader(Pictures(length), batch_size=32, shuffle=True, num_workers=2)
