"""Augmentation that leaves things where they are. Images are uint8."""

import random

import cv2
import numpy as np

from jdarknet.data.sampling import random_scale
from jdarknet.network.settings import Settings


def recolour(image: np.ndarray, settings: Settings, rng: random.Random) -> np.ndarray:
    """Turns the hue and scales saturation and exposure. A grey image has only its exposure; alpha is kept."""
    if (settings.hue, settings.saturation, settings.exposure) == (0, 1, 1):
        return image
    hue = rng.uniform(-settings.hue, settings.hue)
    saturation, exposure = random_scale(rng, settings.saturation), random_scale(rng, settings.exposure)
    if image.shape[2] < 3:
        return cv2.convertScaleAbs(image, alpha=exposure).reshape(image.shape)
    levels = np.arange(256)
    table = np.dstack([(levels + round(180 * hue)) % 180, levels * saturation, levels * exposure]).clip(0, 255)
    hsv = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2HSV), table.round().astype(np.uint8))
    rgb = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)
    return rgb if image.shape[2] == 3 else np.dstack([rgb, image[..., 3]])


def blur(image: np.ndarray, size: int) -> np.ndarray:
    return cv2.GaussianBlur(image, (size | 1, size | 1), 0).reshape(image.shape)


def add_noise(image: np.ndarray, settings: Settings, rng: random.Random) -> np.ndarray:
    """Gaussian noise, on half of the images."""
    if not settings.gaussian_noise or rng.random() < 0.5:
        return image
    noise = np.random.default_rng(rng.getrandbits(64)).standard_normal(image.shape, np.float32)
    return (image + min(settings.gaussian_noise, 127) * noise).round().clip(0, 255).astype(np.uint8)
