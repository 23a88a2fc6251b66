"""Downloads Fashion-MNIST (Zalando Research, MIT licence) where Debian's package is not to be had."""

import argparse
import gzip
import hashlib
import urllib.request
from pathlib import Path

SOURCE = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion"
SHA256 = {  # of the unpacked files
    "t10k-images-idx3-ubyte.gz": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "t10k-labels-idx1-ubyte.gz": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    "train-images-idx3-ubyte.gz": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "train-labels-idx1-ubyte.gz": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", type=Path, default=Path("data/fashion-mnist"))
parser.add_argument("--source", default=SOURCE, help="the address of a folder with the four files")
arguments = parser.parse_args()

arguments.folder.mkdir(parents=True, exist_ok=True)
for name, digest in SHA256.items():
    try:
        with urllib.request.urlopen(f"{arguments.source}/{name}", timeout=60) as response:
            data = response.read()
    except OSError as error:
        raise SystemExit(f"cannot download {arguments.source}/{name}: {error}") from None
    if hashlib.sha256(gzip.decompress(data)).hexdigest() != digest:
        raise SystemExit(f"{arguments.source}/{name} is not the published file: its checksum differs")
    (arguments.folder / name).write_bytes(data)

configs = Path(__file__).parents[1] / "configs"
lines = (configs / "fashion-mnist.data").read_text().replace("/usr/share/datasets/fashion-mnist/", "").splitlines(True)
(arguments.folder / "fashion-mnist.data").write_text("".join(line for line in lines if not line.startswith("#")))
(arguments.folder / "fashion-mnist.names").write_text((configs / "fashion-mnist.names").read_text())
print(f"Use {arguments.folder / 'fashion-mnist.data'} in place of configs/fashion-mnist.data")
