"""Prints docs/cfg-reference.md, from the layer specs."""

import dataclasses
import inspect
import math
from collections.abc import Iterator

from jdarknet.formats.cfg import format_value
from jdarknet.layers import Layer
from jdarknet.layers.keys import Key, Spec
from jdarknet.network.cfg import SPECS
from jdarknet.ops import ACTIVATIONS

INTRODUCTION = f"""# Sections and keys

<!-- Generated: python scripts/write_cfg_reference.py > docs/cfg-reference.md -->

A key with a fork's name selects that [dialect](darknet.md#dialects). A key with no default is optional, unless it is
marked as required. In Python, each section is the class named beside it, and its keys are keyword arguments.
A key that matters only in training never stops a cfg from loading for inference: training refuses it instead.

Activations: {", ".join(ACTIVATIONS)}.
"""


def row(name: str, key: Key) -> str:
    default = (
        "required" if key.default is dataclasses.MISSING else "" if key.default is None else format_value(key.default)
    )
    bounds = [f"{sign} {bound:g}" for sign, bound in (("≥", key.low), ("≤", key.high)) if math.isfinite(bound)]
    kind = {"bool": "0 or 1", "tuple": "list", "Tree": "file", "ClassMap": "file"}.get(
        key.type.__name__, key.type.__name__
    )
    values = "an activation" if "leaky" in key.choices else ", ".join(key.choices or [kind, *bounds])
    return f"| `{name}` | {default} | {values} | {key.only.name if key.only else ''} |"


def section(title: str, spec: type[Spec], common: set[str]) -> Iterator[str]:
    yield f"## {title}\n\n{inspect.cleandoc(spec.__doc__ or '')}\n"
    if rows := [row(name, key) for name, key in spec.keys().items() if name not in common]:
        yield "\n".join(["| Key | Default | Values | Fork |", "|---|---|---|---|", *rows, ""])
    if spec.inert:
        yield f"Accepted, with no effect: {', '.join(f'`{name}`' for name in spec.inert)}.\n"
    for words, keys in ("Refused", spec.refused), ("Refused in training", spec.refused_in_training):
        if refused := [f"`{name}={value}`" for name, value in keys.items() if name not in common]:
            yield f"{words} with any other value: {', '.join(refused)}.\n"


def page() -> str:
    parts = [INTRODUCTION, *section("Every layer", Layer, set())]
    for spec in SPECS:
        title = f"{', '.join(f'[{name}]' for name in spec.sections)}: `{spec.__name__}`"
        parts += section(
            title + (f" ({spec.only.name})" if spec.only else ""),
            spec,
            Layer.vocabulary() if issubclass(spec, Layer) else set(),
        )
    return "\n".join(parts)


if __name__ == "__main__":
    print(page(), end="")
