"""Where several images go when they are mixed into one."""

import random
from typing import NamedTuple

from jdarknet.network.settings import Settings


class Rectangle(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    @property
    def size(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)


def choose_mix(settings: Settings, rng: random.Random) -> str | None:
    """Half of the images are mixed, by one of the methods that the cfg turns on."""
    methods = [name for name in ("mosaic", "cutmix", "mixup") if getattr(settings, name)]
    return rng.choice(methods) if methods and rng.random() < 0.5 else None


def quadrants(size: tuple[int, ...], rng: random.Random) -> list[Rectangle]:
    """Mosaic: four parts that meet somewhere in the middle three fifths."""
    height, width = size[:2]
    x, y = (min(max(round(n * rng.uniform(0.2, 0.8)), 1), n - 1) for n in (width, height))
    return [Rectangle(a, b, c, d) for b, d in ((0, y), (y, height)) for a, c in ((0, x), (x, width))]


def patch(size: tuple[int, ...], rng: random.Random) -> Rectangle:
    """CutMix: a rectangle with 30 to 80 % of each side."""
    height, width = (round(n * rng.uniform(0.3, 0.8)) for n in size[:2])
    left, top = rng.randint(0, size[1] - width), rng.randint(0, size[0] - height)
    return Rectangle(left, top, left + width, top + height)
