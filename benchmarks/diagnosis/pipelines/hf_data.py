"""Hugging Face `datasets` on local Arrow files."""

import io
import os
import re

os.environ["HF_HUB_OFFLINE"] = "1"

import imaging
import numpy as np
import samples
from datasets import Dataset
from PIL import Image


def load(name):
    return Dataset.from_file(str(samples.arrow_tables() / f"{name}.arrow"))


def sensors():
    dataset = load("sensors").with_format("numpy")
    for start in range(0, 8192, 256):
        rows = [dataset[index] for index in range(start, start + 256)]
        yield {name: np.float32([row[name] for row in rows]) for name in dataset.column_names}


def sensors_fixed():
    return load("sensors").select(range(8192)).with_format("numpy").iter(batch_size=256)


def _without_stop_words(remove):
    def prepare(batch):
        texts = [remove(text) for text in batch["text"]]
        lengths = [len(text.split()) for text in texts]
        return {"length": np.array(lengths), "stars": np.array(batch["stars"])}

    return load("reviews").with_transform(prepare).iter(batch_size=32)


def filtered():
    patterns = [re.compile(rf"\b{word}\b") for word in samples.vocabulary()[::30]]

    def remove(text):
        for pattern in patterns:
            text = pattern.sub("", text)
        return text

    return _without_stop_words(remove)


def filtered_fixed():
    stop = set(samples.vocabulary()[::30])
    return _without_stop_words(lambda text: " ".join(w for w in text.split() if w not in stop))


def _pets(**options):
    from torch.utils.data import DataLoader

    augment = imaging.training_transform(128)

    def transform(batch):
        images = [Image.open(io.BytesIO(data)).convert("RGB") for data in batch["jpeg"]]
        return {"image": [augment(image) for image in images], "label": batch["label"]}

    return DataLoader(load("photos").with_transform(transform), batch_size=16, **options)


def pets():
    return _pets()


def pets_fixed():
    return _pets(num_workers=2, persistent_workers=True)


def telemetry():
    return load("sensors").with_format("numpy").iter(batch_size=256)
