"""Labelled pictures, as WebDataset tars or as a folder for each class."""

import io
import tarfile
from pathlib import Path

import numpy as np

from feedrate.datasets.samples.plan import CLASSES, Plan


def write_tars(folder: Path, plan: Plan) -> None:
    for name, numbers, random in plan.shards():
        with tarfile.open(folder / f"shard-{name}.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
            for number in numbers:
                label = b"%d" % random.integers(CLASSES)
                for suffix, data in (("cls", label), (plan.image_suffix, plan.picture(random))):
                    member = tarfile.TarInfo(f"{number:09d}.{suffix}")
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))


def write_folders(folder: Path, plan: Plan) -> None:
    random = np.random.default_rng(plan.seed)
    for number in range(plan.records):
        path = folder / f"class-{number % CLASSES}" / f"{number:09d}.{plan.image_suffix}"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(plan.picture(random))
