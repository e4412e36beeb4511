"""PyTorch loaders of text."""

import json
import time

import numpy as np
import samples
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info


class ReviewStream(IterableDataset):
    def __init__(self, look_up):
        self.files = sorted(samples.reviews().glob("*.jsonl"))
        self.look_up = look_up

    def shards(self):
        return self.files

    def __iter__(self):
        for path in self.shards():
            with open(path) as lines:
                for line in lines:
                    row = json.loads(line)
                    yield np.array(self.look_up(row["text"].split()[:16])), row["id"]


class ShardedReviewStream(ReviewStream):
    def shards(self):
        worker = get_worker_info()
        return self.files[worker.id :: worker.num_workers] if worker else self.files


def by_table():
    ids = {word: index for index, word in enumerate(samples.vocabulary())}
    return lambda tokens: [ids[token] for token in tokens]


def by_position():
    vocab = samples.vocabulary()
    return lambda tokens: [vocab.index(token) for token in tokens]


def stream():
    return DataLoader(ReviewStream(by_table()), 64, num_workers=2, persistent_workers=True)


def stream_fixed():
    return DataLoader(ShardedReviewStream(by_table()), 64, num_workers=2, persistent_workers=True)


def sentiment():
    return DataLoader(ReviewStream(by_position()), 64, num_workers=2, persistent_workers=True)


sentiment_fixed = stream_fixed


class Queries(Dataset):
    def __init__(self):
        self.rows = samples.review_rows()
        self.ids = None

    def connect(self):
        time.sleep(0.5)
        self.ids = {word: index for index, word in enumerate(samples.vocabulary())}

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        if self.ids is None:
            self.connect()
        row = self.rows[index]
        return np.array([self.ids[word] for word in row["text"].split()]), row["stars"]


def open_tokenizer(_):
    get_worker_info().dataset.connect()


def queries():
    return DataLoader(Queries(), 32, num_workers=2, worker_init_fn=open_tokenizer)


def queries_fixed():
    return DataLoader(
        Queries(), 32, num_workers=2, worker_init_fn=open_tokenizer, persistent_workers=True
    )


DOCUMENTS, DOCUMENT_BYTES, PREFIX_BYTES = 80_000, 3000, 32


class Documents(Dataset):
    def __init__(self):
        self.texts = [b"%08d" % index * (DOCUMENT_BYTES // 8) for index in range(DOCUMENTS)]

    def __len__(self):
        return DOCUMENTS

    def __getitems__(self, indices):
        joined = bytearray().join([self.texts[index][:PREFIX_BYTES] for index in indices])
        return torch.frombuffer(joined, dtype=torch.uint8).reshape(-1, PREFIX_BYTES)

    def __getitem__(self, index):
        return self.__getitems__([index])[0]


class PackedDocuments(Documents):
    def __init__(self):
        numbers = b"".join(b"%08d" % index for index in range(DOCUMENTS))
        self.texts = np.tile(np.frombuffer(numbers, np.uint8).reshape(-1, 8), DOCUMENT_BYTES // 8)

    def __getitems__(self, indices):
        return torch.from_numpy(self.texts[indices, :PREFIX_BYTES])


def documents():
    return DataLoader(Documents(), 2000, shuffle=True, num_workers=2, collate_fn=torch.as_tensor)


def documents_fixed():
    dataset = PackedDocuments()
    return DataLoader(dataset, 2000, shuffle=True, num_workers=2, collate_fn=torch.as_tensor)


def topics():
    dataset = ShardedReviewStream(by_table())
    return DataLoader(dataset, batch_size=32, num_workers=2, persistent_workers=True)
