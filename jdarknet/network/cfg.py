"""Networks from cfg files, and back."""

import dataclasses
import difflib
import re
from collections.abc import Mapping
from pathlib import Path

from jdarknet import ops
from jdarknet.formats.cfg import Option, Section, format_cfg, format_value, read_cfg
from jdarknet.formats.errors import DarknetError, warn
from jdarknet.formats.files import PathLike, write_text
from jdarknet.layers.base import Layer
from jdarknet.layers.keys import SECTIONS, Spec
from jdarknet.network.graph import Network
from jdarknet.network.settings import Settings

Overrides = Mapping[str, object]

_DARKNETS_KEYS = {name for spec in SECTIONS.values() if spec.is_built_in() for name in spec.vocabulary()}


def read_specs(path: PathLike, overrides: Overrides | None) -> tuple[Settings, list[Layer]]:
    sections = read_cfg(path)
    for index, section in enumerate(sections):
        if section.name not in SECTIONS:
            near = difflib.get_close_matches(section.name.lower(), SECTIONS, 1, 0.7)
            advice = f"; did you mean [{near[0]}]?" if near else "; a layer of your own needs its module imported first"
            raise DarknetError(f"{section.where}: unknown section [{section.name[:60]}]{advice}")
        if (SECTIONS[section.name] is Settings) != (index == 0):
            raise DarknetError(f"{section.where}: a cfg has one [net] section, and it comes first")
    for target, value in (overrides or {}).items():
        _override(sections, target, format_value(value))
    settings, *rest = (SECTIONS[s.name].from_section(s, Path(path).parent, _DARKNETS_KEYS) for s in sections)
    assert isinstance(settings, Settings)
    return settings, [spec for spec in rest if isinstance(spec, Layer)]


def _override(sections: list[Section], target: str, text: str) -> None:
    name, _, key = target.partition(".")
    where = f"override {target}"
    if re.fullmatch("[0-9]+", name):
        chosen = sections[int(name) + 1 :][:1]
    else:
        chosen = [section for section in sections if SECTIONS[section.name] is SECTIONS.get(name)]
    if not chosen or not key:
        raise DarknetError(f"{where}: expected SECTION.key or LAYER_NUMBER.key for a section that the cfg has")
    for section in chosen:
        if key not in (vocabulary := SECTIONS[section.name].vocabulary()):
            near = difflib.get_close_matches(key, vocabulary, 1)
            raise DarknetError(
                f"{where}: [{section.name}] has no such key" + (f"; did you mean {near[0]}?" if near else "")
            )
        section.options[key] = Option(text, where)


def cfg_text(net: Network) -> str:
    """The network as a cfg, which cannot hold the dialect or a binarizer."""

    def options(spec: Spec) -> dict[str, object]:
        # Keys that change nothing here may matter to the C program.
        written = spec.origin.options if spec.origin else {}
        inert = {name: option.text for name, option in written.items() if name in spec.inert}
        return spec.given() | inert | {line.name: line.text for line in spec.untrainable}

    def title(spec: Spec) -> str:
        # A run records any network. A subclass with no section of its own must not load from there as its parent.
        return spec.sections[0] if "sections" in vars(type(spec)) else f"unsaved {type(spec).__name__}"

    return format_cfg((title(spec), options(spec)) for spec in (net.settings, *net.layers))


def _require_writable(spec: Spec) -> None:
    kind, section = type(spec), spec.sections[0]
    if "sections" not in vars(kind):
        loaded = SECTIONS[section].__name__
        raise DarknetError(f"{kind.__name__} would load again as {loaded}; give it `sections` of its own")
    if SECTIONS[section].__qualname__ != kind.__qualname__:
        raise DarknetError(f"{kind.__name__} would load again as {SECTIONS[section].__name__}, which took [{section}]")
    for name, value in spec.given().items():
        if not spec.keys()[name].reads_back(value):
            raise spec.fault(f"a cfg cannot hold {name}={value!r}", name)


def save_cfg(net: Network, path: PathLike) -> None:
    """Writes a cfg that `load_cfg` reads back to the same layers. The dialect goes with the weights file.

    Args:
        net: the network.
        path: the file.

    Raises:
        DarknetError: if a layer would come back as another. No file is written then.

    Example:
        >>> jd.save_cfg(net.with_settings(width=160), "wider.cfg")
    """
    for spec in net.settings, *net.layers:
        _require_writable(spec)
    if net.binarizer != ops.Binarizer():
        warn(f"{path}: a cfg cannot hold the network's own binarizer, so it will load with Darknet's")
    write_text(path, cfg_text(net))


def first_layers(net: Network, count: int) -> Network:
    if not 1 <= count <= len(net.layers):
        raise DarknetError(f"the network has {len(net.layers)} layers, so N must be from 1 to {len(net.layers)}")
    return dataclasses.replace(net, layers=net.layers[:count])
