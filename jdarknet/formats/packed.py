"""Packed weights: one bit a binary weight. docs/binary.md gives the layout."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jdarknet.formats import limits
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import PathLike, read_bytes, read_start, replacing

VERSION = 1
_DIGEST_BYTES = 32
_MAGIC = b"JDARKNET"


def is_packed(path: PathLike) -> bool:
    return Path(path).is_file() and read_start(path).startswith(_MAGIC)


def write_packed(path: PathLike, description: Mapping[str, Any], floats: np.ndarray, signs: np.ndarray) -> None:
    header = json.dumps({**description, "version": VERSION, "floats": floats.size, "bits": signs.size}).encode()
    body = b"".join([_MAGIC, header, b"\n", floats.astype("<f4").tobytes(), np.packbits(signs).tobytes()])
    with replacing(path) as partial:
        partial.write_bytes(body + hashlib.sha256(body).digest())


def read_packed(path: PathLike) -> tuple[dict[str, Any], np.ndarray, np.ndarray]:
    """Returns the description, the floats, and the signs (True for plus)."""
    data = read_bytes(path, 4 * limits.WEIGHTS)
    body, digest = data[:-_DIGEST_BYTES], data[-_DIGEST_BYTES:]
    if hashlib.sha256(body).digest() != digest:
        raise DarknetError(f"{path}: this packed file is cut short or altered: its checksum does not match")
    header, _, arrays = body[len(_MAGIC) :].partition(b"\n")
    try:
        description = json.loads(header)
        version = description["version"]
        if version == VERSION:
            floats = np.frombuffer(arrays, "<f4", description["floats"])
            signs = np.unpackbits(np.frombuffer(arrays, np.uint8, offset=floats.nbytes))[: description["bits"]]
            return description, floats, signs.view(bool)
    except ValueError, KeyError, TypeError:
        raise DarknetError(f"{path}: this packed file has a malformed header") from None
    raise DarknetError(f"{path}: packed format {version} needs a newer jdarknet; this one reads {VERSION}")
