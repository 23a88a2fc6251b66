"""Times `jdarknet new` and the command that it prints, from nothing, beside Ultralytics' yolo11n.

    python scripts/benchmark_accuracy.py FOLDER [--ultralytics PYTHON] [--seeds 0 1 2] [--iterations N]

FOLDER has images/ and labels/. PYTHON is that of an environment with Ultralytics. Times are of the whole job, with no
compiled program cached, and both sides' detections are scored by the same code.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import jdarknet as jd
from jdarknet.data.detection_folder import Opened, open_set
from jdarknet.data.images import read_header
from jdarknet.results.detections import from_edges
from jdarknet.tasks import metrics

SIZE, EPOCHS = 320, 40


def scored(result: dict, opened: Opened) -> metrics.DetectionScores:
    """Ultralytics' rows are left, top, right, bottom, score and class."""
    found = []
    for rows, sample in zip(result["found"], opened.valid):
        rows, size = np.float32(rows).reshape(-1, 6), read_header(sample.path).size[::-1]
        found.append(jd.Detections(from_edges(rows[:, :4]), rows[:, 4], rows[:, 5].astype(int), size))
    return metrics.evaluate(found, opened.valid, len(opened.names), coco=True)


def ultralytics(python: str, source: Path, folder: Path) -> None:
    opened = open_set(shutil.copytree(source, folder / "set", copy_function=shutil.copyfile))  # it writes caches there
    for split, samples in ("train", opened.train), ("val", opened.valid):
        (folder / f"{split}.txt").write_text("".join(f"{sample.path}\n" for sample in samples))
    description = {"train": str(folder / "train.txt"), "val": str(folder / "val.txt"), "names": opened.names}
    (folder / "data.yaml").write_text(json.dumps(description))
    script = Path(__file__).parent / "peers/yolo11.py"
    command = [python, script, folder / "data.yaml", str(SIZE), str(EPOCHS), folder]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    result = json.loads((folder / "result.json").read_text())
    scores = scored(result, opened)
    print(f"yolo11n: {result['seconds']:.0f} s, mAP@0.50 {scores.score:.3f}, AP50:95 {scores.coco:.3f}", end="")
    print(f" ({result['own_ap']:.3f} by its own count)", flush=True)


def jdarknet(source: Path, seed: int, iterations: int | None, folder: Path) -> None:
    def run(*words: object) -> str:
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / "cache")}
        command = [sys.executable, "-m", "jdarknet", *map(str, words)]
        return subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True, text=True).stdout

    length = [f"-set=net.max_batches={iterations}"] if iterations else []
    began = time.perf_counter()
    printed = run("new", source, "-width", SIZE, "-height", SIZE, *length).splitlines()[-1]
    run(*shlex.split(printed)[1:], "-srand", seed)
    seconds = time.perf_counter() - began
    report = json.loads(next(folder.glob("*/backup/*/report/report.json")).read_text())
    print(
        f"jdarknet, seed {seed}: {seconds:.0f} s, mAP@0.50 {report['map']:.3f}, AP50:95 {report['coco']:.3f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--ultralytics", metavar="PYTHON")
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--iterations", type=int, help="in place of the length that `new` chooses")
    arguments = parser.parse_args()
    if arguments.ultralytics:
        with tempfile.TemporaryDirectory() as folder:
            ultralytics(arguments.ultralytics, arguments.folder, Path(folder))
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as folder:
            jdarknet(arguments.folder.absolute(), seed, arguments.iterations, Path(folder))


if __name__ == "__main__":
    main()
