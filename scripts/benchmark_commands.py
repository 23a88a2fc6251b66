"""Times whole commands: start-up, and JPEG files, video and mAP against the same jobs written with OpenCV 4.

    python scripts/benchmark_commands.py DATA CFG WEIGHTS

The images are the .data file's validation list, repeated. A job's time for each image is the difference between a long
and a short run, so that start-up, which is reported apart, drops out. The jobs take turns, and ratios are the median of
the rounds'.
"""

import argparse
import concurrent.futures
import contextlib
import functools
import io
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import cv2
import jax
import numpy as np

import jdarknet as jd
from jdarknet.cli.main import main as command_line
from jdarknet.data.detection_set import Sample, read_detection_set
from jdarknet.formats.datafile import read_data
from jdarknet.kernels.host import cores
from jdarknet.tasks import metrics


def jdarknet(words: list[str]) -> None:
    if status := command_line(words):
        raise RuntimeError(f"`jdarknet {' '.join(words)}` exited with {status}")


def seconds(function: Callable[[], object]) -> float:
    began = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        function()
    return time.perf_counter() - began


def frames_of(path: str) -> Iterator[np.ndarray]:
    capture = cv2.VideoCapture(path)
    while (frame := capture.read()[1]) is not None:
        yield frame


def write_inputs(samples: list[Sample], names: Path, count: int) -> None:
    Path(str(count)).mkdir()
    video = cv2.VideoWriter(f"{count}.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 25, (640, 480))
    for index in range(count):
        sample = samples[index % len(samples)]
        Path(f"{count}/{index:05}.jpg").symlink_to(sample.path)
        np.savetxt(f"{count}/{index:05}.txt", sample.boxes)
        video.write(cv2.resize(cv2.imread(str(samples[index // 25 % len(samples)].path)), (640, 480)))
    video.release()
    Path(f"{count}.data").write_text(f"valid = {count}\nnames = {names}\n")


def opencv_detections(cfg: str, weights: str, images: Iterable[np.ndarray], thresh: float) -> list[jd.Detections]:
    settings, model = jd.load_cfg(cfg).settings, cv2.dnn.DetectionModel(weights, cfg)
    model.setInputParams(1 / 255, (settings.width, settings.height), swapRB=True)
    results = [(model.detect(image, thresh, 0.45), image.shape[:2]) for image in images]
    return [jd.Detections(np.reshape(b, (-1, 4)), np.array(s), np.array(c, int), size) for (c, s, b), size in results]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in "data", "cfg", "weights":
        parser.add_argument(name, type=lambda path: str(Path(path).absolute()))
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    data, files, sizes = read_data(arguments.data), [arguments.cfg, arguments.weights], (50, 50 + arguments.images)
    names, model = data.names("names"), jd.load(*files)
    samples = read_detection_set(data.file("valid").absolute(), data.bases, names, []).samples
    samples = [sample._replace(path=sample.path.absolute()) for sample in samples]
    predict, x = jd.predictor(*model), np.zeros((10, *model[0].settings.input_shape), np.float32)

    def paths(count: int) -> list[str]:
        return sorted(map(str, Path(str(count)).glob("*.jpg")))

    def network(count: int) -> None:
        for _ in range(count // len(x)):
            jax.block_until_ready(predict(x))

    def decode(count: int) -> None:
        with concurrent.futures.ThreadPoolExecutor(cores()) as pool:
            list(pool.map(lambda path: cv2.imread(path).shape, paths(count)))

    def to_json(images: Iterable[np.ndarray]) -> None:
        Path("opencv.json").write_text(
            json.dumps([[d.boxes.tolist(), d.scores.tolist()] for d in opencv_detections(*files, images, 0.25)])
        )

    def opencv_map(count: int) -> None:
        found = opencv_detections(*files, map(cv2.imread, paths(count)), metrics.MAP_THRESH)
        metrics.evaluate(found, [samples[index % len(samples)] for index in range(count)], len(names))

    def each_image(job: Callable[[int], object]) -> float:
        job_times = [seconds(functools.partial(job, count)) for count in sizes]
        return 1000 * (job_times[1] - job_times[0]) / arguments.images

    with tempfile.TemporaryDirectory() as folder:
        names_file = data.file("names").absolute()
        os.chdir(folder)
        command, fresh = [sys.executable, "-m", "jdarknet"], os.environ | {"XDG_CACHE_HOME": folder}
        test = [*command, "detector", "test", arguments.data, *files, samples[0].path]
        for name, words in (
            ("--help", [*command, "--help"]),
            ("one image, first time", test),
            ("one image, again", test),
        ):
            taken = seconds(functools.partial(subprocess.run, words, env=fresh, capture_output=True, check=True))
            print(f"{name:24}{taken:6.2f} s")
        for count in sizes:
            write_inputs(samples, names_file, count)
        jobs = {
            "JPEG to result.json": (
                lambda n: jdarknet(["detector", "test", f"{n}.data", *files, str(n), "-out", "out.json"]),
                lambda n: to_json(map(cv2.imread, paths(n))),
                decode,
            ),
            "video to JSON": (
                lambda n: jdarknet(
                    ["detector", "demo", f"{n}.data", *files, f"{n}.mp4", "-json_file_output", "out.json"]
                ),
                lambda n: to_json(frames_of(f"{n}.mp4")),
                lambda n: sum(1 for _ in frames_of(f"{n}.mp4")),
            ),
            "detector map": (lambda n: jdarknet(["detector", "map", f"{n}.data", *files]), opencv_map, decode),
        }
        print(f"\n{'':24}{'ms an image':>12}{'over network + decoding':>26}{'OpenCV over it':>18}")
        for name, (ours, theirs, decoding) in jobs.items():
            for job in ours, network:
                seconds(functools.partial(job, sizes[0]))  # compiles
            rounds = [list(map(each_image, (network, decoding, ours, theirs))) for _ in range(arguments.rounds)]
            figures = [(own, own / (net + decoded), other / own) for net, decoded, own, other in rounds]
            own, over_parts, ahead = map(statistics.median, zip(*figures))
            print(f"{name:24}{own:12.2f}{over_parts:26.2f}{ahead:18.2f}", flush=True)


if __name__ == "__main__":
    main()
