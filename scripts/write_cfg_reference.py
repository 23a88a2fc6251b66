"""Prints docs/cfg-reference.md, from the layer specs and their docstrings."""

import dataclasses
import math
from collections.abc import Iterator

from docstring_parser.google import parse

import jdarknet as jd
from jdarknet.formats.cfg import format_value
from jdarknet.layers.keys import SECTIONS, Declaration, Spec
from jdarknet.ops.binary import ESTIMATORS
from jdarknet.ops.registry import Registry

INTRODUCTION = f"""# Sections and keys

<!-- Generated: python scripts/write_cfg_reference.py > docs/cfg-reference.md -->

A key with a fork's name selects that [dialect](darknet.md#dialects). A key with no default is optional, unless it is
marked as required. In Python, each section is the class named beside it, and its keys are keyword arguments.
A key that matters only in training never stops a cfg from loading for inference: training refuses it instead.
δ is what Darknet calls the delta: the negative gradient that a loss sends back.

Activations: {", ".join(jd.ops.ACTIVATIONS.built_in)}.

Estimators: {", ".join(ESTIMATORS.built_in)}.

A program can [add](extending.md) sections, activations, estimators and costs.
"""
KINDS = {"bool": "0 or 1", "tuple": "list", "Tree": "file", "ClassMap": "file"}


def meanings(spec: type[Spec]) -> dict[str, str]:
    """What each field does, as the nearest class that describes it says."""
    docstrings = [parse(kind.__doc__ or "") for kind in reversed(spec.__mro__)]
    return {each.arg_name: " ".join(each.description.split()) for docstring in docstrings for each in docstring.params}


def values(key: Declaration) -> str:
    if key.choices is jd.ops.ACTIVATIONS:
        return "an activation"
    if key.choices is ESTIMATORS:
        return "an estimator"
    if key.choices:
        return ", ".join(key.choices.built_in if isinstance(key.choices, Registry) else key.choices)
    bounds = [f"{sign} {bound:g}" for sign, bound in (("≥", key.low), ("≤", key.high)) if math.isfinite(bound)]
    return ", ".join([KINDS.get(key.type.__name__, key.type.__name__), *bounds])


def default(key: Declaration) -> str:
    if key.default is dataclasses.MISSING:
        return "required"
    return "" if key.default is None else format_value(key.default)


def section(title: str, spec: type[Spec], summary: str, common: set[str]) -> Iterator[str]:
    yield f"## {title}\n\n{summary}\n"
    meaning = meanings(spec)
    rows = [
        f"| `{name}` | {meaning[key.field]} | {default(key)} | {values(key)} | {key.only.name if key.only else ''} |"
        for name, key in spec.keys().items()
        if name not in common
    ]
    if rows:
        yield "\n".join(["| Key | Meaning | Default | Values | Fork |", "|---|---|---|---|---|", *rows, ""])
    if spec.inert:
        yield f"Accepted, with no effect: {', '.join(f'`{name}`' for name in spec.inert)}.\n"
    for words, keys in ("Refused", spec.refused), ("Refused in training", spec.refused_in_training):
        if refused := [f"`{name}={value}`" for name, value in keys.items() if name not in common]:
            yield f"{words} with any other value: {', '.join(refused)}.\n"


def own_section(spec: type[Spec], common: set[str]) -> Iterator[str]:
    names, fork = ", ".join(f"[{name}]" for name in spec.sections), f" ({spec.only.name})" if spec.only else ""
    return section(f"{names}: `{spec.__name__}`{fork}", spec, parse(spec.__doc__).description.strip(), common)


def page() -> str:
    layers = {spec for spec in SECTIONS.values() if spec.is_built_in() and issubclass(spec, jd.layers.Layer)}
    parts = [INTRODUCTION, *own_section(jd.Settings, set())]
    parts += section("Every layer", jd.layers.Layer, "Keys that every layer takes.", set())
    for spec in sorted(layers, key=lambda spec: spec.sections[0].lower()):
        parts += own_section(spec, jd.layers.Layer.vocabulary())
    return "\n".join(parts)


if __name__ == "__main__":
    print(page(), end="")
