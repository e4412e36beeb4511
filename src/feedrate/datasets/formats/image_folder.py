"""A picture a file. The first folder of its path is its class, as in torchvision."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from feedrate.datasets.columns import Block, Column, objects, stacked, with_gaps
from feedrate.datasets.decoders.images import decode_alike, decode_image, describe_image
from feedrate.datasets.faults import Fault, check_record_size
from feedrate.datasets.format import CHUNK_BYTES, CHUNK_IMAGES, Chunk, Dataset, Format, Found, Tally
from feedrate.datasets.options import ReadOptions
from feedrate.datasets.signatures import image_kind
from feedrate.datasets.storage import DataFile
from feedrate.datasets.synthetic import CLASSES, Plan
from feedrate.model.dataset import DatasetInfo, Field

_Picture = tuple[DataFile, bytes]


class ImageFolder(Dataset):
    format = "image-folder"
    declares_fields = True
    fields_on_request = ("path",)
    has_a_file_per_record = True

    def __init__(self, found: Found) -> None:
        super().__init__(found)
        self.records = len(self.files)
        folders = [_class_of(file) for file in self.files]
        self.classes = {name: label for label, name in enumerate(sorted(set(folders) - {""}))}
        self._unlabelled = "" in folders
        self.fields = self._fields([self.first_chunk()])

    def bundle(self, parts: Sequence[DataFile]) -> Iterator[list[DataFile]]:
        held: list[DataFile] = []
        held_bytes = 0
        for file in parts:
            held.append(file)
            held_bytes += file.size_bytes
            # A bundle's files are fetched in turn, and remote ones should be awaited together.
            if file.is_remote or held_bytes >= CHUNK_BYTES or len(held) == CHUNK_IMAGES:
                yield held
                held, held_bytes = [], 0
        if held:
            yield held

    def chunks(self, part: list[DataFile], options: ReadOptions) -> Iterator[Chunk]:
        pictures = [(file, _content(file) if options.selects("image") else b"") for file in part]
        size_bytes = sum(len(data) for _, data in pictures)
        yield Chunk(part[0], range(len(part)), [0] * len(part), pictures, size_bytes)

    def decode(self, chunk: Chunk, options: ReadOptions) -> Block:
        pictures: list[_Picture] = chunk.items
        columns: dict[str, Column] = {}
        if options.selects("image") and options.decode:
            alike = decode_alike([data for _, data in pictures]) if options.batch_size else None
            columns["image"] = (
                stacked(_each(decode_image, pictures), options) if alike is None else alike
            )
        elif options.selects("image"):
            columns["image"] = objects([data for _, data in pictures])
        if self.classes and options.selects("label"):
            folders = [_class_of(file) for file, _ in pictures]
            labels = np.array([self.classes[name] for name in folders if name], np.int64)
            columns["label"] = with_gaps(labels, np.array([not name for name in folders]))
        if options.fields and options.selects("path"):
            columns["path"] = objects([file.relative for file, _ in pictures])
        return Block(len(chunk), columns)

    def scan(self, chunks: Iterable[Chunk]) -> DatasetInfo:
        return replace(self.info(), fields=self._fields(chunks))

    def _fields(self, chunks: Iterable[Chunk]) -> list[Field]:
        tally = Tally()
        for chunk in chunks:
            for form in _each(partial(describe_image, "image"), chunk.items):
                tally.add(form, 1, 0)
        # A label is a folder's name, so the pictures are all the bytes there are.
        image = replace(tally.fields()[0], optional=False, share=1.0)
        label = Field(name="label", type="int64", shape=(), optional=self._unlabelled, share=0.0)
        return [image, label] if self.classes else [image]


def _class_of(file: DataFile) -> str:
    folder, slash, _ = file.relative.partition("/")
    return folder if slash else ""


def _content(file: DataFile) -> bytes:
    try:
        check_record_size(file.size_bytes)
    except Fault as fault:
        raise fault.of(file.name) from None
    return file.head(file.size_bytes)


def _each(function: Callable[[bytes], Any], pictures: list[_Picture]) -> list[Any]:
    values = []
    for file, data in pictures:
        try:
            values.append(function(data))
        except Fault as fault:
            raise fault.of(file.name) from None
    return values


def write_sample(folder: Path, plan: Plan) -> None:
    random = np.random.default_rng(plan.seed)
    for number in range(plan.records):
        path = folder / f"class-{number % CLASSES}" / f"{number:09d}.{plan.image_suffix}"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(plan.picture(random))


FORMAT = Format(
    name=ImageFolder.format,
    title="folders of images",
    recognises=lambda head, _: image_kind(head) is not None,
    open=ImageFolder,
)
