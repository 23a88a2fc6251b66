"""Darknet's resize and augmentation, as pure functions of uint8 pixels and a key, for `jit` and `vmap`."""

from jdarknet.augment.colours import recolour
from jdarknet.augment.crops import random_crop
from jdarknet.augment.filters import add_noise, blur
from jdarknet.augment.mixing import cutmix, mixup, mosaic
from jdarknet.augment.resizing import resize
from jdarknet.augment.views import flip, jitter

__all__ = ["add_noise", "blur", "cutmix", "flip", "jitter", "mixup", "mosaic", "random_crop", "recolour", "resize"]
