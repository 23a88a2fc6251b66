"""The .weights format: a header, then untagged float32 arrays."""

import os
import re
import struct
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jdarknet.formats import limits
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.exports import refuse_as_weights
from jdarknet.formats.files import PathLike, reading, replacing

_LIMIT = 4 * limits.WEIGHTS + 20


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
    """The header of a file. Its floats are read only once they are known to fit."""

    path: PathLike
    version: Version
    seen: int
    start: int  # of the floats, in bytes
    size: int

    @property
    def floats(self) -> int:
        return (self.size - self.start) // 4

    def as_from_32_bits(self) -> WeightsFile | None:
        """pjreddie's 32-bit builds write 4 bytes of `seen` for 8, and the first float then makes it absurdly large."""
        return self._replace(seen=self.seen & 0xFFFFFFFF, start=self.start - 4) if self.seen >> 52 else None

    def read(self, count: int) -> np.ndarray:
        with reading(self.path, _LIMIT) as file:
            file.seek(self.start)
            floats = np.fromfile(file, "<f4", count)
        if len(floats) < count:
            raise DarknetError(f"{self.path}: changed while it was being read")
        return floats


def open_weights(path: PathLike) -> WeightsFile:
    refuse_as_weights(path)
    with reading(path, _LIMIT) as file:
        data, size = file.read(32), os.fstat(file.fileno()).st_size
    if re.match(rb"[\s -~]{32}", data):
        raise DarknetError(f"{path}: this is text, starting {data.decode()!r}, not a weights file")
    try:
        version = Version(*struct.unpack_from("<3i", data))
        seen = version.header.unpack_from(data)[3]
    except struct.error:
        raise DarknetError(f"{path}: {len(data)} bytes is too short for a weights file") from None
    return WeightsFile(path, version, seen, version.header.size, size)


def write_weights(path: PathLike, version: Version, seen: int, arrays: Iterable[np.ndarray]) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        file.write(version.header.pack(*version, seen))
        for array in arrays:
            file.write(np.ascontiguousarray(array, "<f4").data)
