"""A shuffled Hugging Face stream under the Trainer, with its arguments from the command line."""

import datasets
import stopwatch
from records import Model
from transformers import HfArgumentParser, Trainer, TrainingArguments


def rows(shards):
    for shard in shards:
        for number in range(20_000):
            yield {"features": [shard + number / 20_000] * 8, "labels": number % 2}


if __name__ == "__main__":
    (arguments,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
    stream = datasets.IterableDataset.from_generator(rows, gen_kwargs={"shards": list(range(8))})
    stream = stream.shuffle(seed=0, buffer_size=1000).map(stopwatch.read)
    Trainer(Model(), arguments, train_dataset=stream).train()
