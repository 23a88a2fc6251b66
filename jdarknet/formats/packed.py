"""Packed weights: one bit a binary weight, and a byte an int8 one. docs/binary.md gives the layout."""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jdarknet.formats import limits
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import PathLike, read_bytes, read_start, replacing

VERSION = 2
_DIGEST_BYTES = 32
_MAGIC = b"JDARKNET"


class Packed(NamedTuple):
    description: dict[str, Any]
    floats: np.ndarray
    levels: np.ndarray  # int8
    signs: np.ndarray  # True for plus


def is_packed(path: PathLike) -> bool:
    return Path(path).is_file() and read_start(path).startswith(_MAGIC)


def write_packed(path: PathLike, packed: Packed) -> None:
    description, floats, levels, signs = packed
    sizes = {"floats": floats.size, "levels": levels.size, "bits": signs.size}
    header = json.dumps({**description, "version": VERSION, **sizes}).encode()
    arrays = floats.astype("<f4"), levels, np.packbits(signs)
    body = b"".join([_MAGIC, header, b"\n", *(array.tobytes() for array in arrays)])
    with replacing(path) as partial:
        partial.write_bytes(body + hashlib.sha256(body).digest())


def read_packed(path: PathLike) -> Packed:
    """Format 1 is format 2 with no levels."""
    data = read_bytes(path, 4 * limits.WEIGHTS)
    body, digest = data[:-_DIGEST_BYTES], data[-_DIGEST_BYTES:]
    if hashlib.sha256(body).digest() != digest:
        raise DarknetError(f"{path}: this packed file is cut short or altered: its checksum does not match")
    header, _, arrays = body[len(_MAGIC) :].partition(b"\n")
    try:
        description = json.loads(header)
        version = description["version"]
        if version in (1, VERSION):
            floats = np.frombuffer(arrays, "<f4", description["floats"])
            levels = np.frombuffer(arrays, np.int8, description.get("levels", 0), floats.nbytes)
            signs = np.unpackbits(np.frombuffer(arrays, np.uint8, offset=floats.nbytes + levels.nbytes))
            return Packed(description, floats, levels, signs[: description["bits"]].view(bool))
    except ValueError, KeyError, TypeError:
        raise DarknetError(f"{path}: this packed file has a malformed header") from None
    raise DarknetError(f"{path}: packed format {version} needs a newer jdarknet; this one reads up to {VERSION}")
