"""A loader that is all CPU, under a step that takes no time. Prints its own steady rate."""

import sys
import time

import numpy as np
import torch

WARM_UP_SECONDS = 2.0


class Records(torch.utils.data.Dataset):
    def __len__(self):
        return 1 << 30

    def __getitem__(self, index):
        picture = np.random.default_rng(index).random((64, 64, 3), dtype=np.float32)
        label = sum(number * number for number in range(3000)) % 10
        return torch.from_numpy(np.sqrt(picture[::-1]) - picture.mean()), label


def main(workers, seconds):
    torch.set_num_threads(1)
    loader = torch.utils.data.DataLoader(Records(), batch_size=32, num_workers=workers)
    arrivals = []
    for _ in loader:
        arrivals.append(time.perf_counter())
        if arrivals[-1] > arrivals[0] + WARM_UP_SECONDS + seconds:
            break
    steady = [at for at in arrivals if at >= arrivals[0] + WARM_UP_SECONDS]
    print((len(steady) - 1) / (steady[-1] - steady[0]))


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))
