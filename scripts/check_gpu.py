"""Checks and times jdarknet on this machine's GPU, beside PyTorch. Without one it runs on the CPU, scaled down.

    python scripts/check_gpu.py SHARED

SHARED is the folder of published cfgs, models and data sets that docs/development.md describes.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # several processes share the card

import jax
import numpy as np
from peers import runtimes
from peers.model import write_model
from peers.race import Runtime, race

import jdarknet as jd
from jdarknet.data.detection_set import read_detection_set
from jdarknet.formats.datafile import read_names
from jdarknet.formats.paths import Bases
from jdarknet.tasks import metrics
from jdarknet.training.record import read_metrics

GPU = jax.default_backend() != "cpu"
MAP_LOSS = {"default precision": 0.005, "bfloat16": 0.03}  # the most that each may lose


def reference_cases() -> bool:
    tests = Path(__file__).parents[1] / "tests/network/test_reference.py"
    return (
        subprocess.run([sys.executable, "-m", "pytest", "-q", "-n", "auto", "--maxprocesses=8", tests]).returncode == 0
    )


def accuracy(shared: Path) -> bool:
    """A model with other classes than COCO's is scored against its own detections at full precision."""
    coco, passed = shared / "datasets/coco50", True
    labelled = read_detection_set(coco / "valid.txt", Bases(), read_names(coco / "coco.names"), []).samples
    for folder in sorted((shared / "models").iterdir()):
        net, *arrays = jd.load(next(folder.glob("*.cfg")), next(folder.glob("*.weights")))
        paths, classes = [sample.path for sample in labelled], net.detection_heads[0].classes
        with jax.default_matmul_precision("highest"):
            found = {"full precision": jd.detector(net, *arrays, metrics.MAP_THRESH)(paths)}
        for name, each in ("default precision", net), ("bfloat16", net.with_settings(precision="bfloat16")):
            found[name] = jd.detector(each, *arrays, metrics.MAP_THRESH)(paths)
        own = [np.column_stack([d.classes, d.relative])[d.scores > 0.5] for d in found["full precision"]]
        samples = labelled if classes == 80 else [sample._replace(boxes=boxes) for sample, boxes in zip(labelled, own)]
        scores = {name: metrics.evaluate(each, samples, classes).score for name, each in found.items()}
        print(f"{folder.name}: mAP", ", ".join(f"{score:.4f} at {name}" for name, score in scores.items()), flush=True)
        passed &= all(scores[name] >= scores["full precision"] - loss for name, loss in MAP_LOSS.items())
    return passed


def compare(cfg: Path, overrides: dict[str, object], batch: int, training: bool, precision: str) -> None:
    ours, theirs = (
        (runtimes.jdarknet_training, runtimes.pytorch_training) if training else (runtimes.jdarknet, runtimes.pytorch)
    )
    options = {"precision": precision, "device": "cuda" if GPU else "cpu"}
    entrants = {
        "jdarknet": Runtime(ours, {"precision": precision}),
        "PyTorch": Runtime(theirs, options),
        "compiled": Runtime(theirs, options | {"compiled": True}),
    }
    with tempfile.TemporaryDirectory() as folder:
        results = race(entrants, Path(folder), write_model(cfg, overrides, batch, Path(folder))["expected"], rounds=3)
    cells = (f"{name}: {r if isinstance(r, str) else f'{1000 * r.seconds:.2f} ms'}" for name, r in results.items())
    print(f"{'training' if training else 'inference'}, batch {batch}, {precision}:", ", ".join(cells), flush=True)


def with_loader(shared: Path, cfg: Path, overrides: dict[str, object], batch: int, precision: str) -> None:
    iterations = 100 if GPU else 10
    overrides = overrides | {
        "net.batch": batch,
        "net.subdivisions": 1,
        "net.precision": precision,
        "net.max_batches": iterations,
    }
    with tempfile.TemporaryDirectory() as folder:
        coco = shared.absolute() / "datasets/coco50"
        Path(folder, "a.data").write_text(f"train = {coco}/valid.txt\nnames = {coco}/coco.names\n")
        command = [sys.executable, "-m", "jdarknet", "detector", "train", "a.data", cfg.absolute(), "-cache_mb", "0"]
        command += [f"-set={key}={value}" for key, value in overrides.items()]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        rows = read_metrics(next(Path(folder).rglob("metrics.jsonl")))[iterations // 3 :]
    total, waited = (sum(row[name] for row in rows) for name in ("seconds", "waited"))
    print(
        f"  with the loader: {len(rows) * batch / total:.0f} images a second, waiting {waited / total:.0%} of the time"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shared", type=Path)
    shared = parser.parse_args().shared
    warnings.simplefilter("ignore")
    print(f"On {jax.devices()[0].device_kind}, JAX {jax.__version__}", flush=True)
    passed = all([reference_cases(), accuracy(shared)])
    cfg, batch = shared / "cfg/alexeyab/yolov4-tiny.cfg", 32 if GPU else 2
    overrides: dict[str, object] = {} if GPU else {"net.width": 64, "net.height": 64}
    for size in 1, batch:
        compare(cfg, overrides, size, False, "float32")
    for precision in "float32", "bfloat16":
        compare(cfg, overrides, batch, True, precision)
        with_loader(shared, cfg, overrides, batch, precision)
    print("All checks passed" if passed else "A check FAILED")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
