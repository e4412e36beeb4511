"""Picture transforms in the manner of torchvision's."""

import random

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter


class Compose:
    def __init__(self, transforms):
        self.transforms = transforms

    def __call__(self, image):
        for transform in self.transforms:
            image = transform(image)
        return image


class RandomResizedCrop:
    def __init__(self, size):
        self.size = size

    def __call__(self, image):
        side = int(min(image.size) * random.uniform(0.7, 1))
        left, top = random.randint(0, image.width - side), random.randint(0, image.height - side)
        box = (left, top, left + side, top + side)
        return image.resize((self.size, self.size), Image.Resampling.BICUBIC, box)


class RandomRotation:
    def __init__(self, degrees):
        self.degrees = degrees

    def __call__(self, image):
        return image.rotate(random.uniform(-self.degrees, self.degrees), Image.Resampling.BILINEAR)


class ColorJitter:
    def __call__(self, image):
        image = ImageEnhance.Brightness(image).enhance(random.uniform(0.8, 1.2))
        image = ImageEnhance.Contrast(image).enhance(random.uniform(0.8, 1.2))
        return ImageEnhance.Color(image).enhance(random.uniform(0.8, 1.2))


def to_array(image):
    return np.array(image)


def training_transform(size=112):
    return Compose(
        [
            RandomResizedCrop(size),
            RandomRotation(15),
            ColorJitter(),
            lambda image: image.filter(ImageFilter.BoxBlur(random.uniform(0.5, 1.5))),
            to_array,
        ]
    )
