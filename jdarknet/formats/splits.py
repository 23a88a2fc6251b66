"""The names that data sets give their splits."""

import functools
import re
from typing import Literal

Split = Literal["train", "valid", "test"]
SPLITS: tuple[Split, ...] = ("train", "valid", "test")

_WORDS: dict[Split, str] = {
    "train": "train|training|trainval|trainvalno",
    "valid": "val|valid|validate|validating|validation|minival|dev|eval|evaluation",
    "test": "test|testing|holdout",
}
_FILLERS = "annotations?|coco|data|dataset|files?|images?|imgs?|instances|labels?|list|obj|photos|set|split|yolo"


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


@functools.lru_cache(1024)
def _split_of_word(word: str) -> Split | None:
    return next((split for split, words in _WORDS.items() if re.fullmatch(f"({words})({_FILLERS})?", word)), None)


def split_mentioned(name: str) -> Split | None:
    """The split that a word of the name stands for, as in WIDER_val or test-dev2017."""
    splits = set(map(_split_of_word, _words(name)))
    if splits >= {"train", "test"}:
        return None
    return next((split for split in ("test", "train", "valid") if split in splits), None)  # type: ignore[return-value]


def split_named(name: str) -> Split | None:
    """Like `split_mentioned`, for a name that says nothing else: obj_Train_data or val2017, but not test_tubes."""
    is_plain = all(_split_of_word(word) or re.fullmatch(_FILLERS, word) for word in _words(name))
    is_vague = _words(name) in (["dev"], ["eval"])  # dev1 may be a device
    return split_mentioned(name) if is_plain and not is_vague else None
