"""Every flag of every command. A flag has one dash, means the same everywhere, and may stand anywhere."""

import argparse
import math
from collections.abc import Callable
from typing import Any


def _within(kind: type, low: float, high: float = math.inf) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            if low <= kind(text) <= high:
                return kind(text)
        except ValueError:
            pass
        bounds = f"from {low}" + (f" to {high}" if high < math.inf else " up")
        raise argparse.ArgumentTypeError(f"expected a {'whole ' * (kind is int)}number {bounds}, not {text!r}")

    return parse


_COUNT, _INDEX, _SHARE, _SEED = (
    _within(int, 1, 2**31),
    _within(int, 0, 2**31),
    _within(float, 0, 1),
    _within(int, 0, 2**31 - 1),
)
_PORT = _within(int, -1, 65535)  # as in Darknet, -1 and 0 serve nothing


def _listed(parse: Callable[[str], Any]) -> Callable[[str], list]:
    return lambda text: [parse(part) for part in text.strip(",").split(",")]


def _assignment(text: str) -> tuple[str, str]:
    target, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected SECTION.key=value, not {text!r}")
    return target.strip(), value.strip()


def _switch(text: str) -> dict[str, Any]:
    return {"action": "store_true", "help": text}


def _value(metavar: str, text: str, kind: Callable = str, default: object = None, **more: Any) -> dict[str, Any]:
    shown = "" if default in (None, []) else f" (default {default!r})"
    return {"metavar": metavar, "help": text + shown, "type": kind, "default": default, **more}


FLAGS: dict[str, dict[str, Any]] = {
    "set": _value("SECTION.key=VALUE", "override a key of the cfg; repeatable", _assignment, [], action="append"),
    "dialect": _value("NAME", "pjreddie or alexeyab, instead of inferring it", choices=("pjreddie", "alexeyab")),
    "import": _value(
        "MODULE", "a .py file or module that adds layers or the like; repeatable", str, [], action="append"
    ),
    "srand": _value("N", "the seed (default 0)", _SEED),
    "i": _value("N", "the GPU to use; -1 for the CPU", _within(int, -1)),
    "nogpu": _switch("use the CPU"),
    "dont_show": _switch("accepted; no window is ever opened"),
    "show": _switch("accepted; no window is ever opened"),
    "gpus": _value("0,1", "the devices to split each subdivision across", _listed(_INDEX)),
    "coordinator": _value("HOST:PORT", "the first host of a cluster, or 'auto' under Slurm or Open MPI"),
    "hosts": _value("N", "how many processes the cluster has", _COUNT),
    "host": _value("N", "which of them this is, from 0", _INDEX),
    "clear": _switch("count iterations from 0, whatever the weights have seen"),
    "weights_cfg": _value("CFG", "the cfg that WEIGHTS came from: keep every layer that fits"),
    "teacher": _value("WEIGHTS", "the network to distil from, with distill= in [net]"),
    "teacher_cfg": _value("CFG", "the teacher's cfg (default: this one, with no binary or int8 layer)"),
    "backup": _value("FOLDER", "where the run is saved, instead of the .data file's backup"),
    "cache_mb": _value("N", "each device's memory for decoded images; by default a sixteenth of it", _INDEX),
    "map": _switch("measure mAP while training, and keep the best weights"),
    "topk": _switch("measure accuracy while training, and keep the best weights"),
    "mAP_epochs": _value("N", "epochs between measurements", _COUNT, 4),
    "show_imgs": _switch("draw augmented samples into augmented.jpg"),
    "chart": _value("FILE.png", "keep the chart here too"),
    "mjpeg_port": _value("N", "serve the video, or the chart of a run, as Motion JPEG", _PORT, -1),
    "json_port": _value("N", "serve the detections as JSON", _PORT, -1),
    "bind": _value("ADDRESS", "serve on this address, such as 0.0.0.0, and not just to this machine"),
    "thresh": _value("T", "the score that counts as a detection", _SHARE, 0.25),
    "hier": _value("T", "how far to follow a class hierarchy", _SHARE, 0.5),
    "letter_box": _switch("keep the aspect ratio"),
    "ext_output": _switch("print the boxes too"),
    "classes": _value("A,B", "keep just these classes, by name or number", _listed(str.strip)),
    "agnostic": _switch("let boxes of different classes suppress each other"),
    "tile": _value("PIXELS", "also detect in overlapping tiles this wide, for small objects", _within(int, 2, 2**31)),
    "report": _value("FOLDER", "write curves, confusions, figures and the worst images here"),
    "out": _value("NAME", "where the result goes"),
    "out_folder": _value("FOLDER", "save every picture here, not just the last as predictions.jpg"),
    "save_labels": _switch("write a label file for each image that has none"),
    "iou_thresh": _value("T", "the overlap that counts as a hit", _SHARE, 0.5),
    "points": _value("N", "recalls to sample: 0 for the whole curve, 11 or 101", _within(int, 0, 10001), 0),
    "out_filename": _value("FILE", "the video to write (default predictions.mp4, if there is no other output)"),
    "prefix": _value("NAME", "save each frame, as NAME_00000001.jpg and so on"),
    "dontdraw_bbox": _switch("neither draw nor print the boxes"),
    "time_limit_sec": _value("N", "stop after this many seconds; 0 never does", _within(float, 0), 0),
    "benchmark": _switch("run one frame again and again, for ten seconds or -time_limit_sec, and print the FPS"),
    "benchmark_layers": _switch("first time each layer alone"),
    "avgframes": _value("N", "accepted; as in Darknet, each frame's boxes are its own", int),
    "json_file_output": _value("FILE", "write the detections as JSON"),
    "c": _value("N", "the camera, when no video is given", _INDEX, 0),
    "num_of_clusters": _value("K", "how many anchors", _within(int, 1, 1000), 5),
    "width": _value("W", "of the network's input", _COUNT),
    "height": _value("H", "of the network's input", _COUNT),
    "t": _value("K", "how many classes to print (default: top in the .data file)", _COUNT),
    "file": _value("TEXT", "the text to learn"),
    "holdout": _value(
        "SHARE", "keep this much of the training data out, and validate on it", _within(float, 0, 0.9), 0.0
    ),
    "len": _value("N", "how many bytes", _within(int, 0, 10**8), 1000),
    "seed": _value("TEXT", "the text to go on from", str, "\n\n"),
    "temp": _value("T", "the temperature", _within(float, 0, 1e6), 0.7),
    "nms": _switch("include non-maximum suppression"),
    "half": _switch("use float16, in an ONNX file"),
    "runtime": _value(
        "NAME",
        "onnxruntime (the default), openvino or opencv, to run an ONNX file",
        choices=("onnxruntime", "openvino", "opencv"),
    ),
    "names": _value("FILE", "class names"),
    "harm": _value("SHARE", "the change of the scores above which layers stay in floats", _within(float, 0), 0.03),
    "grid": _value("SECTION.key=A/B/C", "the values to try; repeatable", _assignment, [], action="append"),
    "seeds": _value("0,1,2", "the seeds to try (default: that of -srand)", _listed(_SEED)),
    # No command has these. In Darknet they change no result, so they only bring a notice.
    **dict.fromkeys(("s", "avg"), _value("N", "")),
    **dict.fromkeys(("fullscreen", "dontuse_opencv", "cuda_debug_sync"), _switch("")),
}
REFUSED = {
    "http_post_host": "a program can read the detections from -json_port",
    **dict.fromkeys(("tokenized", "tokens"), "text models work on bytes"),
    **dict.fromkeys(("w", "fps"), "a camera runs at its own size and rate"),
}

COMMON = "set dialect import srand i nogpu dont_show show"
TRAINING = "clear weights_cfg teacher teacher_cfg holdout backup gpus coordinator hosts host chart mjpeg_port bind"
IMAGE_TRAINING = f"{TRAINING} mAP_epochs cache_mb show_imgs benchmark_layers"
DETECTING = "thresh hier letter_box classes agnostic tile ext_output"
TESTING = f"{DETECTING} out out_folder save_labels benchmark_layers"
PLAYING = "c out_filename prefix mjpeg_port bind time_limit_sec benchmark benchmark_layers"
