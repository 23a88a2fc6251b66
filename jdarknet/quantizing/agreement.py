"""Scoring one network against another, for images that have no labels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jdarknet.data.detection_set import Sample
from jdarknet.network.editing import Model
from jdarknet.tasks import metrics
from jdarknet.tasks.classify import classifier
from jdarknet.tasks.detect import class_count, detector


def agreement(original: Model, changed: Model, images: Sequence[Path]) -> float:
    """The mAP or the accuracy of the second, with the first one's results as the truth. NaN if it found nothing."""
    if not original[0].detection_heads:
        truth, guesses = ([*map(np.argmax, classifier(*model).each(images))] for model in (original, changed))
        return float(np.equal(truth, guesses).mean())
    boxes = (np.column_stack([found.classes, found.relative]) for found in detector(*original).each(images))
    samples = [Sample(path, rows, path.stem) for path, rows in zip(images, boxes)]
    scores = metrics.evaluate(detector(*changed, metrics.MAP_THRESH).each(images), samples, class_count(changed[0]))
    return float(scores.average_precision[scores.truths > 0].mean()) if scores.truths.any() else np.nan
