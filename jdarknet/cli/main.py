"""The `jdarknet` command. This module imports nothing heavy, so that help and usage errors are instant."""

import argparse
import contextlib
import difflib
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from jdarknet.cli.flags import COMMON, DETECTING, FLAGS, IMAGE_TRAINING, TESTING, TRAINING
from jdarknet.cli.signals import Stopped, never_swallowed
from jdarknet.cli.wording import in_flags
from jdarknet.formats.errors import DamagedWeights, DarknetError, DarknetWarning
from jdarknet.heap import keep_freed_memory
from jdarknet.published import catalogue


class Command(NamedTuple):
    function: str  # module.name, in this package
    arguments: str
    flags: str
    summary: str

    @property
    def trains(self) -> bool:
        return self.function in (
            "training.detector",
            "training.classifier",
            "training.rnn",
            "sweep.sweep",
            "project.demo",
        )


COMMANDS = {
    "demo": Command("project.demo", "", "out", "draw a small data set, train a detector on it, and show the result"),
    "new": Command(
        "project.new", "FOLDER [CFG] [WEIGHTS]", "out names width height", "set up training for a folder of images"
    ),
    "models": Command("published.models", "", "", "list the published models whose names stand for CFG WEIGHTS"),
    "check": Command("training.check", "DATA CFG", "show_imgs", "report every problem with a data set and a cfg"),
    "detect": Command(
        "detector.detect", "CFG WEIGHTS [IMAGE]", f"{TESTING} names", "detector test, with no .data file"
    ),
    "detector train": Command("training.detector", "DATA CFG [WEIGHTS]", f"map {IMAGE_TRAINING}", "train a detector"),
    "detector test": Command(
        "detector.test",
        "DATA CFG WEIGHTS [IMAGE]",
        TESTING,
        "find objects in an image, a folder, or paths on standard input",
    ),
    "detector demo": Command(
        "video.demo",
        "DATA CFG WEIGHTS [VIDEO]",
        f"{DETECTING} out_filename json_file_output c mjpeg_port json_port",
        "find objects in a video",
    ),
    "detector map": Command(
        "evaluation.mean_average_precision",
        "DATA CFG WEIGHTS",
        "iou_thresh points thresh letter_box report",
        "measure mean average precision",
    ),
    "detector valid": Command(
        "evaluation.valid", "DATA CFG WEIGHTS", "out letter_box", "write COCO or VOC result files"
    ),
    "detector calc_anchors": Command(
        "evaluation.calc_anchors", "DATA", "num_of_clusters width height", "fit anchors to the training boxes"
    ),
    "classifier train": Command(
        "training.classifier", "DATA CFG [WEIGHTS]", f"topk {IMAGE_TRAINING}", "train a classifier"
    ),
    "classifier valid": Command("classifier.valid", "DATA CFG WEIGHTS", "t report", "measure top-1 and top-k accuracy"),
    "classifier predict": Command(
        "classifier.predict", "DATA CFG WEIGHTS [IMAGE]", "t", "classify an image, a folder, or paths on standard input"
    ),
    "rnn train": Command("training.rnn", "CFG [WEIGHTS]", f"file {TRAINING}", "train a text model"),
    "rnn generate": Command("rnn.generate", "CFG WEIGHTS", "len seed temp", "sample text"),
    "sweep": Command(
        "sweep.sweep",
        "DATA CFG [WEIGHTS]",
        "grid seeds out clear weights_cfg teacher teacher_cfg gpus mAP_epochs cache_mb holdout",
        "train a grid of overrides and seeds; DATA is the text for a text model",
    ),
    "summary": Command("model.summary", "CFG", "", "list the layers, their shapes and BFLOPs"),
    "partial": Command("model.partial", "CFG WEIGHTS OUT N", "", "keep the first N layers, as a backbone"),
    "export": Command("model.export", "CFG WEIGHTS OUT", "nms thresh names", "write OUT.onnx or OUT.stablehlo"),
    "pack": Command("model.pack", "CFG WEIGHTS OUT", "", "store each binary weight as one bit"),
}


def _overview() -> str:
    rows = (f"  {name + ' ' + command.arguments:48}{command.summary}" for name, command in COMMANDS.items())
    return "\n".join(
        ["usage: jdarknet COMMAND ... [-flags]\n", *rows, "\n`jdarknet COMMAND --help` lists a command's flags."]
    )


def _separate(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """Splits the words from the flags. A flag is joined to its value, which may then start with a dash.

    A file's name may start with one too, if it is no flag's or follows `--`.
    """
    words, flags, stream = [], [], iter(argv)
    for argument in stream:
        name = argument.lstrip("-")
        if not argument.startswith("-"):
            words.append(argument)
        elif argument == "--":
            words += [f"./{word}" if word.startswith("-") else word for word in stream]
        elif name.partition("=")[0] not in (*FLAGS, "h", "help") and os.path.lexists(argument):
            words.append(f"./{argument}")
        elif "metavar" in FLAGS.get(name, {}) and (value := next(stream, None)) is not None:
            flags.append(f"-{name}={value}")
        else:
            flags.append(f"-{name}" if name.partition("=")[0] in FLAGS else argument)
    return words, flags


def _with_model_twice(parser: argparse.ArgumentParser, words: list[str], at: int) -> list[str]:
    """A published model's name stands for both CFG and WEIGHTS, and the later words must fall into their places."""
    for word in words[at : at + 1]:
        if catalogue.is_published(word):
            return [*words[: at + 1], *words[at:]]
        if not (word.endswith(".cfg") or os.path.lexists(word)) and (near := catalogue.nearest(word)):
            parser.error(f"{word}: is neither a file nor a published model; did you mean {near}?")
    return words


def parse(name: str, words: list[str], flags: list[str]) -> argparse.Namespace:
    command = COMMANDS[name]
    parser = argparse.ArgumentParser(
        f"jdarknet {name}", f"jdarknet {name} {command.arguments} [-flags]", command.summary
    )
    usage = command.arguments.split()
    if "WEIGHTS" in usage:
        words = _with_model_twice(parser, words, usage.index("CFG"))
    for argument in usage:
        parser.add_argument(
            argument.strip("[]").lower(), nargs="?" if "[" in argument else None, help=argparse.SUPPRESS
        )
    own = f"{command.flags} {COMMON}".split()
    for flag in own:
        parser.add_argument(f"-{flag}", **FLAGS[flag])
    # Darknet reads a family's flags for all its commands, so scripts pass ones that do nothing.
    idle = [flag for flag in flags if flag[1:].partition("=")[0] in FLAGS.keys() - own]
    for flag in flags:
        if flag[1:].partition("=")[0] not in FLAGS and flag not in ("-h", "--help"):
            near = difflib.get_close_matches(flag.lstrip("-"), own, 1)
            parser.error(f"unknown flag {flag}" + (f"; did you mean -{near[0]}?" if near else ""))
    for flag in idle:
        print(f"notice: {flag.partition('=')[0]} has no effect on `{name}`", file=sys.stderr)
    defaults = {flag: spec.get("default", False) for flag, spec in FLAGS.items() if flag not in own}
    return parser.parse_args(words + [flag for flag in flags if flag not in idle], argparse.Namespace(**defaults))


def _run(name: str, arguments: argparse.Namespace) -> int:
    if COMMANDS[name].trains:
        keep_freed_memory()
    from jdarknet.cli import cache, devices, extensions, published

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in shown and not cache.repaired(str(message)):
            shown.add(str(message))
            with contextlib.suppress(OSError):
                print(f"warning: {in_flags(message)}", file=sys.stderr)

    shown: set[str] = set()
    warnings.showwarning = show
    warnings.simplefilter("always", DarknetWarning)
    warnings.simplefilter("error", DamagedWeights)
    warnings.filterwarnings("ignore", module="PIL")  # of metadata, and naming no file
    warnings.filterwarnings("always", cache.UNREADABLE)
    module, function = COMMANDS[name].function.split(".")
    published.fetch(arguments)
    with devices.configured(arguments):
        for each in vars(arguments)["import"]:
            extensions.import_module(each)
        return getattr(importlib.import_module(f"jdarknet.cli.{module}"), function)(arguments) or 0


def main(argv: Sequence[str] | None = None) -> int:
    words, flags = _separate(sys.argv[1:] if argv is None else argv)
    name = next((name for name in COMMANDS if words[: len(name.split())] == name.split()), None)
    if name is None:
        asked = words in ([], ["help"]) or "-h" in flags or "--help" in flags
        unknown = "" if asked else f"error: unknown command {' '.join(words[:2])!r}\n\n"
        print(unknown + _overview(), file=sys.stdout if asked else sys.stderr)
        return 0 if asked else 2
    arguments = parse(name, words[len(name.split()) :], flags)
    sys.stdout = sys.stdout or io.TextIOWrapper(io.FileIO(os.devnull, "w"))  # as after `>&-`
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the terminal's encoding lacks
    with warnings.catch_warnings(), never_swallowed():
        try:
            status = _run(name, arguments)
            sys.stdout.flush()  # to meet a broken pipe here, not as the interpreter exits
            return status
        except BrokenPipeError:  # as in `jdarknet summary x.cfg | head`
            for stream in sys.stdout, sys.stderr:
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            return 141
        except (DarknetError, DamagedWeights, OSError) as error:
            print(f"error: {in_flags(error)}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            return 130
        except Stopped as stop:
            return 128 + stop.number
