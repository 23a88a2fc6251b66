"""Times the host's part of training a detector: a batch of cached mosaics, and decoding on more and more threads.

python scripts/benchmark_loader.py DATA CFG
"""

import argparse
import itertools
import time
from collections.abc import Sequence
from pathlib import Path
from unittest import mock

import jax

import jdarknet as jd
from jdarknet.data import image_batches
from jdarknet.data.images import read_image
from jdarknet.data.parallel import ordered_map, workers

BATCHES = 200


def host_seconds(net: jd.Network, data: jd.Dataset) -> float:
    """The processor time of all threads for one image, once all are cached. The device's program is left out."""
    with mock.patch.object(image_batches, "augmented", lambda net, size, key, sources, choice: (sources.pixels, None)):
        stream = jd.batches(net, data.train)
        for _ in range(2 * data.train.size // net.settings.batch + 2):
            jax.block_until_ready(next(stream))
        began = time.process_time()
        count = sum(1 for _ in itertools.islice(stream, BATCHES))
        return (time.process_time() - began) / count / net.settings.batch


def decoding_rate(paths: Sequence[Path], threads: int) -> float:
    began, count = time.perf_counter(), 300 * threads
    for _ in ordered_map(read_image, itertools.islice(itertools.cycle(paths), count), threads):
        pass
    return count / (time.perf_counter() - began)


def report(source: Path, cfg: Path) -> None:
    net = jd.load_cfg(cfg, {"net.mosaic": 1, "net.batch": 64, "net.max_batches": 0})
    data = jd.open_dataset(net, source, splits=["train"])
    print(f"host time for a cached mosaic image: {1000 * host_seconds(net, data):.3f} ms")
    counts = [1 << power for power in range(workers().bit_length())]
    rates = (f"{decoding_rate(data.train.files, count):.0f} on {count}" for count in counts)
    print("images decoded a second, by threads:", ", ".join(rates), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("cfg", type=Path)
    arguments = parser.parse_args()
    report(arguments.data, arguments.cfg)
