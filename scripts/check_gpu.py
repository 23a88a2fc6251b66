"""Checks and times jdarknet on this machine's GPU, beside PyTorch. Without one it runs on the CPU, scaled down.

    python scripts/check_gpu.py SHARED [PART ...]

SHARED is the folder of published cfgs, models and data sets that docs/development.md describes. The parts are tests,
accuracy, augmentation, loader, training, detection and peers; by default all.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import benchmark_loader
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

MAP_LOSS = {"default precision": 0.005, "bfloat16": 0.03}  # the most that each may lose
TESTS = "network/test_reference.py augment data/test_batches.py training/test_devices.py tasks/test_pipeline.py"
USERS_ENVIRONMENT = dict(os.environ)  # for commands, which must show their own defaults
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the processes of this script share the card
GPU = jax.default_backend() != "cpu"
CFG, BATCH = "cfg/alexeyab/yolov4-tiny.cfg", 32 if GPU else 2
SIZE: dict[str, object] = {} if GPU else {"net.width": 64, "net.height": 64}
COMMAND = [sys.executable, "-m", "jdarknet"]


def tests(shared: Path) -> bool:
    files = [Path(__file__).parents[1] / "tests" / name for name in TESTS.split()]
    return (
        subprocess.run([sys.executable, "-m", "pytest", "-q", "-n", "auto", "--maxprocesses=8", *files]).returncode == 0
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


def data_file(shared: Path, folder: str) -> Path:
    coco, path = shared / "datasets/coco50", Path(folder, "coco50.data")
    path.write_text(f"train = {coco}/valid.txt\nvalid = {coco}/valid.txt\nnames = {coco}/coco.names\n")
    return path


def augmentation(shared: Path) -> bool:
    """A batch is the same as a CPU makes, but for rounding."""
    net = jd.load_cfg(shared / CFG, SIZE | {"net.mosaic": 1, "net.mixup": 1, "net.cutmix": 1, "net.blur": 1})
    with tempfile.TemporaryDirectory() as folder:
        examples = jd.open_dataset(net, data_file(shared, folder)).train
    x, truth = jax.device_get(next(jd.batches(net, examples)))
    with jax.default_device(jax.devices("cpu")[0]):
        expected_x, expected_truth = jax.device_get(next(jd.batches(net, examples)))
    differing, moved = (abs(x.astype(int) - expected_x) > 2).mean(), abs(truth - expected_truth).max()
    print(f"beside a CPU's batch: {differing:.1e} of the values differ by over 2, and boxes by {moved:.1e}", flush=True)
    return bool(differing < 1e-3 and moved < 1e-4)


def loader(shared: Path) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        benchmark_loader.report(data_file(shared, folder), shared / CFG)
    return True


def card_readings(process: subprocess.Popen, log: Path) -> Iterator[list[float]]:
    """The first card's percentage of time busy and its MiB in use, from a run's twentieth iteration to its end."""
    query = ["nvidia-smi", "-i", "0", "--query-gpu=utilization.gpu,memory.used", "--format=csv,noheader,nounits"]
    while process.poll() is None:
        time.sleep(0.2)
        if GPU and log.exists() and log.read_bytes().count(b"\n") > 20 and not list(log.parents[1].glob("*_final.*")):
            yield [float(field) for field in subprocess.check_output(query, text=True).split(",")]


def trained(shared: Path, precision: str, flags: list[str]) -> bool:
    iterations = 600 if GPU else 30
    overrides = SIZE | {"net.batch": BATCH, "net.subdivisions": 1, "net.mosaic": 1, "net.precision": precision}
    sets = [f"-set={key}={value}" for key, value in (overrides | {"net.max_batches": iterations}).items()]
    with tempfile.TemporaryDirectory() as folder:
        command = [*COMMAND, "detector", "train", data_file(shared, folder), shared / CFG, *sets, *flags]
        log = Path(folder, "backup/yolov4-tiny_run/metrics.jsonl")
        with subprocess.Popen(command, cwd=folder, env=USERS_ENVIRONMENT, stdout=subprocess.DEVNULL) as process:
            readings = list(card_readings(process, log))
        rows = read_metrics(log)[20:]
    if process.returncode:
        return False
    total, waited = (sum(row[name] for row in rows) for name in ("seconds", "waited"))
    line = f"{len(rows) * BATCH / total:.0f} images a second, waiting {waited / total:.0%} of the time"
    if readings:
        busy, memory = zip(*readings)
        line += f", the card {statistics.mean(busy):.0f} % busy with {max(memory):.0f} MiB in use"
    print(f"detector train, {' '.join([precision, *flags])}: {line}", flush=True)
    return True


def training(shared: Path) -> bool:
    """The command as a user runs it; then with no image cached; and on the last two cards, if there are two."""
    runs = [("float32", []), ("bfloat16", []), ("float32", ["-cache_mb", "0"])]
    if (count := jax.local_device_count()) > 1:
        runs.append(("float32", ["-gpus", f"{count - 2},{count - 1}"]))
    return all(trained(shared, *run) for run in runs)


def detection(shared: Path) -> bool:
    """JPEG files to boxes, and two `detector map` commands that share the card."""
    files = [next((shared / "models/yolo-fastest-1.1").glob(pattern)) for pattern in ("*.cfg", "*.weights")]
    paths, detect = sorted((shared / "datasets/coco50/images").glob("*.jpg")) * 20, jd.detector(*jd.load(*files))
    detect(paths)
    began = time.perf_counter()
    detect(paths)
    print(f"yolo-fastest-1.1, from JPEG files: {len(paths) / (time.perf_counter() - began):.0f} images a second")
    with tempfile.TemporaryDirectory() as folder:
        command = [*COMMAND, "detector", "map", data_file(shared, folder), *files]
        both = [subprocess.Popen(command, env=USERS_ENVIRONMENT, stdout=subprocess.DEVNULL) for _ in range(2)]
        return [process.wait() for process in both] == [0, 0]


def compare(cfg: Path, batch: int, is_training: bool, precision: str) -> None:
    ours = runtimes.jdarknet_training if is_training else runtimes.jdarknet
    theirs = runtimes.pytorch_training if is_training else runtimes.pytorch
    options = {"precision": precision, "device": "cuda" if GPU else "cpu"}
    entrants = {
        "jdarknet": Runtime(ours, {"precision": precision}),
        "PyTorch": Runtime(theirs, options),
        "compiled": Runtime(theirs, options | {"compiled": True}),
    }
    with tempfile.TemporaryDirectory() as folder, jax.default_device(jax.devices("cpu")[0]):
        results = race(entrants, Path(folder), write_model(cfg, SIZE, batch, Path(folder))["expected"], rounds=5)
    cells = (f"{name}: {r if isinstance(r, str) else f'{1000 * r.seconds:.2f} ms'}" for name, r in results.items())
    print(f"{'training' if is_training else 'inference'}, batch {batch}, {precision}:", ", ".join(cells), flush=True)


def peers(shared: Path) -> bool:
    for precision in "float32", "bfloat16":
        compare(shared / CFG, BATCH, True, precision)
    for batch in 1, BATCH:
        compare(shared / CFG, batch, False, "float32")
    return True


def main() -> int:
    parts = {part.__name__: part for part in (tests, accuracy, augmentation, loader, training, detection, peers)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shared", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}")
    warnings.simplefilter("ignore")
    print(f"On {jax.devices()[0].device_kind}, JAX {jax.__version__}", flush=True)
    failed = [name for name in arguments.parts if not parts[name](arguments.shared.absolute())]
    print(f"FAILED: {', '.join(failed)}" if failed else "All checks passed")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
