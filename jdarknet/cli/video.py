"""`detector demo` and `classifier demo`."""

import argparse

import numpy as np

from jdarknet.augment.resizing import Fit
from jdarknet.cli import lines, serving
from jdarknet.cli.classifier import best_classes, top_count
from jdarknet.cli.detector import load_detector, shown
from jdarknet.cli.inputs import load_model
from jdarknet.cli.playing import Player
from jdarknet.formats.datafile import read_data
from jdarknet.results import files
from jdarknet.results.detections import Detections
from jdarknet.results.drawing import listed
from jdarknet.tasks import classify


def detector(arguments: argparse.Namespace) -> int:
    shows_boxes = not (arguments.dontdraw_bbox or arguments.benchmark)

    def report(found: Detections) -> None:
        found, rate = shown(found), player.rate
        if arguments.json_file_output or listeners.is_watched:
            append(record := files.frame_record(found, rate.frames, None))
            listeners.send(record.encode())
        objects = lines.of_frame(found, arguments.ext_output) if shows_boxes else ""
        print(f"Objects:\n\n{objects}\nFPS:{rate.recent:.1f} \t AVG_FPS:{rate.average:.1f}")

    def draw(found: Detections, pixels: np.ndarray) -> np.ndarray:
        return shown(found).draw(pixels) if shows_boxes else pixels

    with Player(arguments) as player:
        listeners = player.enter_context(serving.serving(serving.JSON, arguments.json_port, arguments.bind))
        _, detect = load_detector(arguments, read_data(arguments.data).names("names", "labels"))
        append = player.enter_context(files.json_array(arguments.json_file_output))
        player.play(detect, report, draw)
    return player.conclude()


def classifier(arguments: argparse.Namespace) -> int:
    def report(scores: np.ndarray) -> None:
        if arguments.benchmark:
            print(f"FPS: {player.rate.recent:.2f} \t AVG_FPS = {player.rate.average:.2f}")
        else:
            rows = "".join(f"{100 * scores[kind]:.1f}%: {names[kind]}\n" for kind in best_classes(scores, top))
            print(f"FPS: {player.rate.recent:.2f}\n{rows}")

    def draw(scores: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        return listed(pixels, [(names[kind], kind, scores[kind]) for kind in best_classes(scores, top)])

    with Player(arguments) as player:
        data, (net, params, state) = read_data(arguments.data), load_model(arguments)
        names, top = classify.class_labels(net, data, "names", "labels"), top_count(arguments, data)
        fit: Fit = "letterbox" if net.rules.classifier_letterbox else "stretch"
        player.play(classify.classifier(net, params, state, fit), report, draw)
    return player.conclude()
