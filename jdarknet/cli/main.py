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

from jdarknet.cli.commands import COMMANDS, NOT_IMPLEMENTED
from jdarknet.cli.flags import COMMON, FLAGS, REFUSED
from jdarknet.cli.signals import Stopped, never_swallowed
from jdarknet.cli.wording import in_flags
from jdarknet.formats.errors import DamagedWeights, DarknetError, DarknetWarning
from jdarknet.formats.exports import FORMATS
from jdarknet.heap import keep_freed_memory
from jdarknet.published import catalogue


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


def _with_model_twice(parser: argparse.ArgumentParser, words: list[str], usage: list[str]) -> list[str]:
    """A published model's name stands for both CFG and WEIGHTS, and the later words must fall into their places.

    Before a packed or exported file that cannot be OUT, it stands for the cfg alone.
    """
    at, required = usage.index("CFG"), sum("[" not in argument for argument in usage)
    if len(words) >= required and words[at + 1].lower().endswith((".packed", *FORMATS)):
        return words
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
        words = _with_model_twice(parser, words, usage)
    for argument in usage:
        count = "?" if "[" in argument else "+" if "..." in argument else None
        parser.add_argument(argument.strip("[].").lower(), nargs=count, help=argparse.SUPPRESS)
    own = f"{command.flags} {COMMON}".split()
    for flag in own:
        parser.add_argument(f"-{flag}", **FLAGS[flag])
    # Darknet reads a family's flags for all its commands, so scripts pass ones that do nothing.
    idle = [flag for flag in flags if flag[1:].partition("=")[0] in FLAGS.keys() - own]
    for flag in flags:
        if (flag_name := flag[1:].partition("=")[0]) in REFUSED:
            parser.error(f"Darknet's -{flag_name} is not implemented; {REFUSED[flag_name]}")
        if flag_name not in FLAGS and flag not in ("-h", "--help"):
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
        if arguments.benchmark_layers:
            importlib.import_module("jdarknet.cli.speed").print_layer_times(arguments)
        return getattr(importlib.import_module(f"jdarknet.cli.{module}"), function)(arguments) or 0


def _without_command(words: list[str], flags: list[str]) -> int:
    missing = (f"{family} {name}".strip() for family, names in NOT_IMPLEMENTED.items() for name in names.split())
    if command := next((command for command in missing if _starts_with(words, command)), None):
        print(f"error: Darknet's `{command}` is not implemented; `jdarknet --help` lists what is", file=sys.stderr)
        return 2
    if words in ([], ["help"]) or "-h" in flags or "--help" in flags:
        print(_overview())
        return 0
    print(f"error: unknown command {' '.join(words[:2])!r}\n\n{_overview()}", file=sys.stderr)
    return 2


def _starts_with(words: list[str], command: str) -> bool:
    return words[: len(command.split())] == command.split()


def main(argv: Sequence[str] | None = None) -> int:
    words, flags = _separate(sys.argv[1:] if argv is None else argv)
    name = next((name for name in COMMANDS if _starts_with(words, name)), None)
    if name is None:
        return _without_command(words, flags)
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
