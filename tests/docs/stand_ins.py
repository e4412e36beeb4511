"""The code that the manual leaves to its reader. It sleeps, so as to cost no CPU."""

import time

values = [3, 1, 2]


class Loader:
    def __len__(self):
        return 12

    def __iter__(self):
        for _ in range(len(self)):
            time.sleep(0.02)
            yield [0.0] * 8


def make_loader(num_workers=0):
    return Loader()


def train(batch):
    time.sleep(0.01)


def normalise(size=10):
    return sum(range(size))


def bench_sum():
    return normalise()


def get_batch():
    return next(iter(loader))


old_loader = new_loader = make_loader
step = train_step = train
predict = bench_sum
loader = Loader()

if __name__ == "__main__":
    import feedrate

    for batch in feedrate.watch(loader):
        train(batch)
