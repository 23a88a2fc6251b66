"""Networks from cfg files, and back."""

import dataclasses
import difflib
import re
from collections.abc import Mapping
from pathlib import Path

from jdarknet import layers
from jdarknet.formats.cfg import Option, Section, format_cfg, format_value, read_cfg
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import PathLike, write_text
from jdarknet.layers.base import Layer
from jdarknet.layers.keys import Spec
from jdarknet.network.graph import Network
from jdarknet.network.settings import Settings

Overrides = Mapping[str, object]

SPECS: list[type[Spec]] = [Settings, *(spec for name in layers.__all__ if (spec := getattr(layers, name)).sections)]
_BY_SECTION = {name: spec for spec in SPECS for name in spec.sections}
_ALL_KEYS = {name for spec in SPECS for name in spec.vocabulary()}


def load_cfg(path: PathLike, overrides: Overrides | None = None, dialect: str | None = None) -> Network:
    """Reads a cfg.

    Args:
        path: the file.
        overrides: values to use instead of the file's. "net.width" is a key of [net], "yolo.classes" one of every
            [yolo], and "12.filters" one of layer 12.
        dialect: "pjreddie" or "alexeyab"; by default the fork whose keys alone the cfg uses, or else AlexeyAB's.
    """
    return Network(*read_specs(path, overrides), dialect or "")


def read_specs(path: PathLike, overrides: Overrides | None = None) -> tuple[Settings, list[Layer]]:
    sections = read_cfg(path)
    for index, section in enumerate(sections):
        if section.name not in _BY_SECTION:
            near = difflib.get_close_matches(section.name.lower(), _BY_SECTION, 1, 0.7)
            advice = f"; did you mean [{near[0]}]?" if near else ""
            raise DarknetError(f"{section.where}: unknown section [{section.name[:60]}]{advice}")
        if (_BY_SECTION[section.name] is Settings) != (index == 0):
            raise DarknetError(f"{section.where}: a cfg has one [net] section, and it comes first")
    for target, value in (overrides or {}).items():
        _override(sections, target, format_value(value))
    settings, *rest = (_BY_SECTION[s.name].from_section(s, Path(path).parent, _ALL_KEYS) for s in sections)
    assert isinstance(settings, Settings)
    return settings, [spec for spec in rest if isinstance(spec, Layer)]


def _override(sections: list[Section], target: str, text: str) -> None:
    name, _, key = target.partition(".")
    where = f"override {target}"
    if re.fullmatch("[0-9]+", name):
        chosen = sections[int(name) + 1 :][:1]
    else:
        chosen = [section for section in sections if _BY_SECTION[section.name] is _BY_SECTION.get(name)]
    if not chosen or not key:
        raise DarknetError(f"{where}: expected SECTION.key or LAYER_NUMBER.key for a section that the cfg has")
    for section in chosen:
        if key not in (vocabulary := _BY_SECTION[section.name].vocabulary()):
            near = difflib.get_close_matches(key, vocabulary, 1)
            raise DarknetError(
                f"{where}: [{section.name}] has no such key" + (f"; did you mean {near[0]}?" if near else "")
            )
        section.options[key] = Option(text, where)


def cfg_text(net: Network) -> str:
    """The network as a cfg. A cfg cannot hold the dialect or a binarizer; a weights file holds the dialect."""

    def options(spec: Spec) -> dict[str, object]:
        # Keys that change nothing here may matter to the C program.
        inert = (
            {name: text for name, (text, _) in spec.origin.options.items() if name in spec.inert} if spec.origin else {}
        )
        return spec.given() | inert | {line.name: line.text for line in spec.untrainable}

    return format_cfg((spec.sections[0], options(spec)) for spec in (net.settings, *net.layers))


def save_cfg(net: Network, path: PathLike) -> None:
    write_text(path, cfg_text(net))


def first_layers(net: Network, count: int) -> Network:
    if not 1 <= count <= len(net.layers):
        raise DarknetError(f"the network has {len(net.layers)} layers, so N must be from 1 to {len(net.layers)}")
    return dataclasses.replace(net, layers=net.layers[:count])
