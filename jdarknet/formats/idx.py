"""IDX files, as MNIST and Fashion-MNIST use, plain or gzipped."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from jdarknet.formats import limits
from jdarknet.formats.errors import DarknetError


def read_idx(path: Path) -> np.ndarray:
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            zero, kind, rank = struct.unpack(">HBB", file.read(4))
            shape = struct.unpack(f">{rank}I", file.read(4 * rank))
            if (zero, kind) != (0, 8) or not 1 <= rank <= 4:
                raise DarknetError(f"{path}: not an IDX file of unsigned bytes")
            if math.prod(shape) > limits.ARRAY_BYTES:
                raise DarknetError(f"{path}: larger than the limit of {limits.ARRAY_BYTES >> 30} GiB")
            data = file.read(math.prod(shape))
    except (OSError, EOFError, struct.error, zlib.error) as error:
        raise DarknetError(f"{path}: cannot be read as an IDX file: {error}") from None
    if len(data) < math.prod(shape):
        raise DarknetError(f"{path}: cut short: {len(data):,} of {math.prod(shape):,} bytes")
    return np.frombuffer(data, np.uint8).reshape(shape)
