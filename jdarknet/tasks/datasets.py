"""Reading the data of each task. Every problem that is found is reported, in one error."""

import zlib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jdarknet.data.classification_folder import class_folders, open_classes
from jdarknet.data.classification_set import ClassificationSet, read_classification_set
from jdarknet.data.detection_folder import open_set
from jdarknet.data.detection_set import DetectionSet, read_detection_set
from jdarknet.data.text_batches import TextSet
from jdarknet.formats.datafile import DataFile, Saving, read_data
from jdarknet.formats.errors import DarknetError, collecting, raise_all, warn
from jdarknet.network.graph import Network
from jdarknet.tasks import classify, detect, text

Split = DetectionSet | ClassificationSet | TextSet


class Dataset(NamedTuple):
    """What `open_dataset` returns. A split goes to `batches` and `evaluate`, and the whole to `train`.

    Attributes:
        names: of the classes.
        train: None, like the next two, if it was not opened.
        valid: the split that training is scored on.
        test: the split that nothing is chosen on.
        backup: the folder that the .data file names for runs.
        files: all that was read.
        saving: its `saveweights` and `savelast`.

    Example:
        >>> data = jd.open_dataset(net, "jdarknet-demo/shapes.data")
        >>> data.names, data.train.size, data.valid.size
        (['disc', 'square', 'triangle'], 320, 80)
    """

    names: list[str]
    train: Split | None
    valid: Split | None
    test: Split | None
    backup: Path
    files: list[Path]
    saving: Saving = Saving()


def _read_splits[Images: (DetectionSet, ClassificationSet)](
    data: DataFile, wanted: Collection[str] | None, holdout: float, read: Callable[[str], Images], problems: list[str]
) -> dict[str, Images]:
    """With `holdout`, validation images come from the training ones, and the file's own serve as the test set."""
    keys = {"train": "train", "valid": "valid", "test": "test"}
    if holdout:
        keys = {"train": "train", "test": "test" if data.text("test", "") else "valid"}
    elif "valid" in (wanted or ()):
        keys["valid"] = data.validation_key()
    if wanted is None:
        wanted = [name for name, key in keys.items() if data.text(key, "")] or ["train"]
    keys = {name: key for name, key in keys.items() if name in wanted or (holdout and name == "train")}
    by_key: dict[str, Images] = {}
    for key in dict.fromkeys(keys.values()):
        with collecting(problems):
            by_key[key] = read(key)
    raise_all(problems)
    splits = {name: by_key[key] for name, key in keys.items()}
    if holdout:
        splits["train"], splits["valid"] = _held_out(splits["train"], holdout, data.path)
    return splits


def _held_out[Images: (DetectionSet, ClassificationSet)](
    images: Images, share: float, source: Path
) -> tuple[Images, Images]:
    """The same images for every seed."""
    count = round(share * images.size)
    if not 0 < count < images.size:
        raise DarknetError(f"{source}: {images.size} training images are too few to hold {share:g} of them out")
    is_held = np.random.RandomState(0).permutation(images.size) < count  # NumPy keeps this stream for good
    return images.take(np.flatnonzero(~is_held)), images.take(np.flatnonzero(is_held))


def _folder_splits[Images: (DetectionSet, ClassificationSet)](
    train: Images, valid: Images, holdout: float, source: Path
) -> dict[str, Images]:
    if holdout:
        return dict(zip(("train", "valid"), _held_out(train, holdout, source)), test=valid)
    return {"train": train, "valid": valid}


def _dataset[Images: (DetectionSet, ClassificationSet)](
    names: list[str], splits: dict[str, Images], data: DataFile | None
) -> Dataset:
    images = [path for split in splits.values() for path in split.files]
    opened = Dataset(names, splits.get("train"), splits.get("valid"), splits.get("test"), Path("backup"), images)
    if data is None:
        return opened
    return opened._replace(backup=data.folder("backup"), files=data.files() + images, saving=data.saving)


def read_detection(net: Network, source: Path, wanted: Collection[str] | None, holdout: float) -> Dataset:
    head, classes = detect.last_head(net), detect.class_count(net, mapped=True)
    problems: list[str] = []

    def require_count(names: list[str]) -> None:
        if len(names) != classes:
            raise head.fault(f"classes={classes}, but {source} has {len(names)} names", "classes")

    def checked(images: DetectionSet) -> DetectionSet:
        for sample in images.samples:
            if head.max and len(sample.boxes) > head.max:
                message = f"max={head.max} is fewer than the {len(sample.boxes)} boxes of {sample.path}"
                problems.append(str(head.fault(message, "max")))
        return images

    def read(key: str) -> DetectionSet:
        images = read_detection_set(data.file(key), data.bases, names, problems, split=key, decode=True)
        return checked(images) if key == "train" else images

    if source.is_dir():
        opened = open_set(source)
        names = opened.names
        require_count(names)
        train, valid = (DetectionSet(each, source, None, opened.checksum) for each in (opened.train, opened.valid))
        splits = _folder_splits(checked(train), valid, holdout, source)
        raise_all(problems)
    else:
        data = read_data(source)
        names = [str(index) for index in range(classes)]
        with collecting(problems):
            names = data.names("names", "labels")
            require_count(names)
        splits = _read_splits(data, wanted, holdout, read, problems)
    if "train" in splits:
        splits["train"] = _fit_to_learn_from(splits["train"], names)
    return _dataset(names, splits, None if source.is_dir() else data)


def _fit_to_learn_from(images: DetectionSet, names: list[str]) -> DetectionSet:
    samples = [sample for sample in images.samples if len(sample.boxes) or not len(sample.crowds)]
    if crowded := images.size - len(samples):
        warn(f"{images.source}: {crowded} image(s) have only crowd boxes, and are left out, as they are no background")
    if not samples:
        raise DarknetError(f"{images.source}: leaves no image to train on")
    present = {int(kind) for sample in samples for kind in sample.boxes[:, 0]}
    if absent := [name for index, name in enumerate(names) if index not in present]:
        warn(f"{images.source}: {len(absent)} class(es) have no box to learn from: {', '.join(absent[:10])}")
    return images._replace(samples=samples)


def read_classification(net: Network, source: Path, wanted: Collection[str] | None, holdout: float) -> Dataset:
    if source.is_dir():
        return _read_class_folders(net, source, holdout)
    data = read_data(source)
    labels, problems = classify.class_labels(net, data, "labels", "names"), []
    if len(net.settings.input_shape) != 3:
        problems.append(str(net.settings.fault("a classifier of images needs width, height and channels")))

    def read(key: str) -> ClassificationSet:
        return read_classification_set(data.file(key), data.bases, labels, problems, split=key, decode=True)

    return _dataset(labels, _read_splits(data, wanted, holdout, read, problems), data)


def _read_class_folders(net: Network, source: Path, holdout: float) -> Dataset:
    if not (folders := class_folders(source)):
        raise DarknetError(f"{source}: a classifier's folder has a subfolder for each class, and no boxes")
    names, train, valid = open_classes(source, folders)
    if len(names) != (outputs := classify.class_count(net)):
        raise DarknetError(f"{source}: has {len(names)} classes, but the network has {outputs} outputs")
    return _dataset(names, _folder_splits(train, valid, holdout, source), None)


def read_text(net: Network, source: Path, wanted: Collection[str] | None, holdout: float) -> Dataset:
    """It is the end of the text that is held out."""
    tokens = text.read_tokens(net, source)
    train, valid = np.split(tokens, [len(tokens) - int(holdout * len(tokens))])
    if holdout and (len(train) <= net.settings.time_steps or len(valid) < 2):
        raise DarknetError(f"{source}: {len(tokens)} bytes are too few to hold {holdout:g} of them out")
    held = TextSet(valid, zlib.crc32(valid.data)) if holdout else None
    return Dataset([], TextSet(train, zlib.crc32(train.data)), held, None, Path("backup"), [source])
