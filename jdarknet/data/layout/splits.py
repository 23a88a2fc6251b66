"""The split that a data set gives itself, and holding images out where it has none."""

import collections
import random
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from jdarknet.data.images import is_image
from jdarknet.formats.errors import DarknetError, warn, warn_of
from jdarknet.formats.splits import SPLITS, Split, split_mentioned, split_named

Members = Mapping[Split, Collection[Path]]
_HELD_OUT, _MOST_HELD_OUT = 0.2, 2000


def splits_of_siblings(names: Iterable[str]) -> dict[str, Split]:
    """WIDER_train is a split beside WIDER_val, but test_tubes is none beside beakers."""
    mentioned = {name: split for name in names if (split := split_mentioned(name))}
    has_rivals = len(set(mentioned.values())) > 1
    return {name: split for name, split in mentioned.items() if has_rivals or split_named(name)}


def most_held(splits: Collection[Split | None]) -> Split | None:
    """Where two things are said of an image, it is safer not to train on it."""
    return next((split for split in reversed(SPLITS) if split in splits), None)


def folder_splits(root: Path, files: Sequence[Path], classes: Collection[str]) -> dict[Path, Split | None]:
    """The split that each file's folder is in, by its path from `root`. One named for a class tells nothing."""
    paths = {folder: folder.relative_to(root).parts for folder in {path.parent for path in files}}
    children = collections.defaultdict(set)
    for parts in paths.values():
        for depth, name in enumerate(parts):
            if name not in classes:
                children[parts[:depth]].add(name)
    splits = {parent: splits_of_siblings(names) for parent, names in children.items()}
    doubtful = [
        root.joinpath(*parent, name)
        for parent, names in children.items()
        for name in sorted(names - splits[parent].keys())
        if len(names) > 1 and split_mentioned(name) in ("valid", "test")
    ]
    warn_of(root, doubtful, "folder(s) are not taken for a split; if they are one, call it valid or test")
    found = {
        folder: {splits.get(parts[:depth], {}).get(name) for depth, name in enumerate(parts)}
        for folder, parts in paths.items()
    }
    of_images = [found[folder] for folder in {path.parent for path in files if is_image(path)}]
    common = set.intersection(*of_images) if of_images else set()  # a folder around all the images tells nothing
    return {folder: most_held(own - common) for folder, own in found.items()}


def by_name(images: Sequence[Path]) -> dict[Path, Split | None]:
    """For images that are all called like train_1.jpg and val_1.jpg."""
    splits = {image: split_named(image.stem) for image in images}
    return splits if all(splits.values()) and len(set(splits.values())) > 1 else {}


def own_split(
    source: Path, images: Sequence[Path], members: Members, unspoken: Collection[Path]
) -> tuple[set[Path], set[Path]]:
    """The images to train on, and those that the set holds out to validate, if any. The two never overlap.

    Args:
        source: for messages.
        images: all of the set's.
        members: those that it puts in each split.
        unspoken: those in folders of which it gives no training split, where all that is not held out is trained on.
    """
    listed, valid, test = (set(members.get(split, ())) for split in SPLITS)
    train = listed | set(unspoken)
    if not train - valid - test:  # a split that holds all the images splits nothing
        if listed and valid >= listed:
            warn(f"{source}: its validation split has the same images as its training split")
        test -= train if test >= train else set()
        valid -= train if valid >= train - test else set()
    warn_of(source, sorted(listed & (valid | test)), "training image(s) are in another split too, and not trained on")
    warn_of(source, sorted(test - valid), "test image(s) are left out")
    warn_of(source, sorted(set(images) - train - valid - test), "image(s) are outside its own splits, and are left out")
    return train - valid - test, valid


def held_out(source: Path, images: Sequence[Path], seed: int) -> set[Path]:
    """A fifth of the images, at random."""
    if len(images) < 2:
        raise DarknetError(f"{source}: {len(images)} image(s) are too few to both train and validate on")
    count = min(max(round(_HELD_OUT * len(images)), 1), _MOST_HELD_OUT)
    return set(random.Random(seed).sample(sorted(images), count))
