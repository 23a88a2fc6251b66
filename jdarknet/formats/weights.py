"""The .weights format: a header, then untagged float32 arrays."""

import re
import struct
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jdarknet.formats import limits
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import PathLike, read_bytes, replacing


class Version(NamedTuple):
    major: int
    minor: int
    revision: int

    @property
    def header(self) -> struct.Struct:
        """The version, then the count of images seen, which grew to 64 bits in 0.2."""
        wide = 10 * self.major + self.minor >= 2 and max(self.major, self.minor) < 1000
        return struct.Struct("<3iQ" if wide else "<3iI")

    @property
    def transposed(self) -> bool:
        """Whether connected weights are stored [in, out]: the oldest files have floats where the version now is."""
        return max(self.major, self.minor) > 1000


class WeightsFile(NamedTuple):
    version: Version
    seen: int
    floats: np.ndarray
    size: int  # in bytes


def read_weights(path: PathLike) -> WeightsFile:
    data = read_bytes(path, 4 * limits.WEIGHTS + 20)
    if re.match(rb"[\s -~]{32}", data):
        raise DarknetError(f"{path}: this is text, starting {data[:32].decode()!r}, not a weights file")
    try:
        version = Version(*struct.unpack_from("<3i", data))
        seen = version.header.unpack_from(data)[3]
    except struct.error:
        raise DarknetError(f"{path}: {len(data)} bytes is too short for a weights file") from None
    start = version.header.size
    return WeightsFile(version, seen, np.frombuffer(data, "<f4", (len(data) - start) // 4, start), len(data))


def write_weights(path: PathLike, version: Version, seen: int, arrays: Iterable[np.ndarray]) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        file.write(version.header.pack(*version, seen))
        for array in arrays:
            file.write(np.ascontiguousarray(array, "<f4").data)
