"""The split that a data set gives itself, and holding images out where it has none."""

import collections
import random
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from jdarknet.formats.errors import DarknetError, warn, warn_of
from jdarknet.formats.splits import SPLITS, Split, split_mentioned, split_named

Members = Mapping[Split, Collection[Path]]
_HELD_OUT, _MOST_HELD_OUT = 0.2, 2000


def splits_of_siblings(names: Iterable[str]) -> dict[str, Split]:
    """WIDER_train is a split beside WIDER_val, but test_tubes is none beside beakers."""
    mentioned = {name: split for name in names if (split := split_mentioned(name))}
    has_rivals = len(set(mentioned.values())) > 1
    return {name: split for name, split in mentioned.items() if has_rivals or split_named(name)}


def by_folder(root: Path, images: Sequence[Path], classes: Collection[str] = ()) -> dict[Split, list[Path]]:
    """By the folders that the images are in, those of `classes` aside; or else by their names, if all tell."""
    folders = {folder: folder.relative_to(root).parts for folder in {image.parent for image in images}}
    children = collections.defaultdict(set)
    for parts in folders.values():
        for depth, name in enumerate(parts):
            if name not in classes:
                children[parts[:depth]].add(name)
    splits = {parent: splits_of_siblings(names) for parent, names in children.items()}
    found = {
        folder: {splits.get(parts[:depth], {}).get(name) for depth, name in enumerate(parts)}
        for folder, parts in folders.items()
    }
    common = set.intersection(*found.values()) if found else set()  # a folder around all of them tells nothing
    deciding = {
        folder: next((split for split in reversed(SPLITS) if split in own - common), None)
        for folder, own in found.items()
    }
    by_name = not classes and not any(deciding.values()) and all(split_named(image.stem) for image in images)
    members = collections.defaultdict(list)
    for image in images:
        if split := split_named(image.stem) if by_name else deciding[image.parent]:
            members[split].append(image)
    return dict(members) if members.keys() - {"train"} else {}


def own_split(source: Path, images: Sequence[Path], members: Members) -> tuple[list[Path], list[Path]]:
    """The images to train on, and those that the set holds out to validate, if any. The two never overlap."""
    train, valid, test = (set(members.get(split, ())) for split in SPLITS)
    listed, train = train, train or set(images)
    if valid == train:
        warn(f"{source}: its validation split has the same images as its training split, so it is not used")
    valid, test = (held - train if held >= train else held for held in (valid, test))  # one that is all splits nothing
    warn_of(source, sorted(listed & (valid | test)), "training image(s) are in another split too, and not trained on")
    warn_of(source, sorted(test - valid), "test image(s) are left out")
    rest = set(images) - train - valid - test
    warn_of(source, sorted(rest), "image(s) are outside its own splits, and are left out")
    train -= valid | test
    return [image for image in images if image in train], [image for image in images if image in valid]


def held_out(source: Path, images: Sequence[Path], seed: int) -> set[Path]:
    """A fifth of the images, at random."""
    if len(images) < 2:
        raise DarknetError(f"{source}: {len(images)} image(s) are too few to both train and validate on")
    count = min(max(round(_HELD_OUT * len(images)), 1), _MOST_HELD_OUT)
    return set(random.Random(seed).sample(sorted(images), count))
