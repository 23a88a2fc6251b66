"""Sections as frozen dataclasses: a field is a cfg key, with its type, default and range."""

import dataclasses
import difflib
import functools
import math
import re
import types
import typing
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

from jdarknet.formats.cfg import Section
from jdarknet.formats.errors import DarknetError, warn
from jdarknet.formats.paths import locate
from jdarknet.layers.dialect import Dialect


def key(
    *,
    default: Any = dataclasses.MISSING,
    name: str | None = None,
    only: Dialect | None = None,
    low: float = -math.inf,
    high: float = math.inf,
    choices: Collection[str] | Mapping[str, Dialect | None] = (),
    training: bool = False,
) -> Any:
    """Declares a key.

    Args:
        default: its value when absent.
        name: its spelling in a cfg, where that is no Python name.
        only: the one fork that reads it. Using it selects that dialect.
        low: the least value allowed.
        high: the greatest.
        choices: the words allowed, each perhaps with the one fork that knows it.
        training: it matters only in training, so a cfg with a value that is not allowed still loads for inference.
    """
    choices = choices if isinstance(choices, Mapping) else dict.fromkeys(choices)
    metadata = {"name": name, "only": only, "low": low, "high": high, "choices": choices, "training": training}
    return dataclasses.field(default=default, metadata=metadata)


class Key(NamedTuple):
    field: str
    type: Any
    default: Any
    only: Dialect | None = None
    low: float = -math.inf
    high: float = math.inf
    choices: Mapping[str, Dialect | None] = {}
    training: bool = False

    def objection(self, name: str, value: Any) -> str | None:
        """Why the key cannot have a value, if it cannot."""
        if self.choices and value not in self.choices:
            near = ["logistic"] if value == "sigmoid" else difflib.get_close_matches(value.lower(), self.choices)
            advice = f"did you mean {near[0]}?" if near else f"choose from {', '.join(self.choices)}"
            return f"unknown {name} {value!r}; {advice}"
        for number in value if isinstance(value, tuple) else (value,):
            if isinstance(number, int | float) and not self.low <= number <= self.high:
                bound = f"at least {self.low}" if number < self.low else f"at most {self.high}"
                return f"{name} must be {bound}, not {number:.10g}"
        return None


class Untrainable(NamedTuple):
    """A line of a cfg that inference does not need, and that training cannot follow."""

    name: str
    text: str
    objection: str


def _number(text: str, kind: type) -> float:
    if not re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", text) or abs(float(text)) > 3e38:
        hint = "; write decimals with a point" if re.fullmatch(r"-?\d*,\d+", text) else ""
        raise ValueError(f"expected a number{hint}")
    if kind is not float and not (float(text).is_integer() and abs(float(text)) < 2**31):
        raise ValueError("expected a whole number below 2³¹")
    return kind(float(text))


def _parse(text: str, kind: Any, folder: Path) -> Any:
    if not text:
        raise ValueError("the value is missing")
    if kind is str:
        return text.removesuffix(",").strip()
    if hasattr(kind, "read"):
        return kind.read(locate(text, folder, folder.absolute().parent))
    if typing.get_origin(kind) is tuple:
        return tuple(_number(part.strip(), kind.__args__[0]) for part in text.removesuffix(",").split(","))
    return _number(text.removesuffix(",").strip(), kind)


def _is_spelling_of(value: str, text: str) -> bool:
    return value in (text, re.sub(r"\.0*$", "", text))


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(key, dataclasses.field))
class _Record:
    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True, repr=False)(cls)


class Spec(_Record):
    """A cfg section. Subclasses are frozen dataclasses whose fields are its keys."""

    sections: ClassVar[tuple[str, ...]] = ()  # its name, then its aliases
    only: ClassVar[Dialect | None] = None  # the one fork that has it
    inert: ClassVar[tuple[str, ...]] = ()  # keys that Darknet reads and that do not change the result
    refused: ClassVar[Mapping[str, str]] = {}  # keys that are not implemented, with the one value accepted
    refused_in_training: ClassVar[Mapping[str, str]] = {}  # likewise, but inference does not depend on them

    origin: Section | None = dataclasses.field(default=None, compare=False)
    untrainable: tuple[Untrainable, ...] = ()

    @classmethod
    @functools.cache
    def keys(cls) -> dict[str, Key]:
        keys = {}
        for field in dataclasses.fields(cls)[2:]:  # type: ignore[arg-type]
            kind = typing.get_args(field.type)[0] if isinstance(field.type, types.UnionType) else field.type
            metadata = dict(field.metadata)
            name = metadata.pop("name", None) or field.name
            keys[name] = Key(field.name, kind, field.default, **metadata)
        return keys

    @classmethod
    def vocabulary(cls) -> set[str]:
        return {*cls.keys(), *cls.inert, *cls.refused, *cls.refused_in_training}

    @classmethod
    def from_section(cls, section: Section, folder: Path, known_elsewhere: Collection[str]) -> Self:
        """Reads the keys of a section. Files that they name are sought from `folder`."""
        keys, values, untrainable = cls.keys(), {}, []
        for name, (text, where) in section.options.items():
            try:
                if name in keys:
                    value = _parse(text, keys[name].type, folder)
                    if keys[name].training and (objection := keys[name].objection(name, value)):
                        untrainable.append(Untrainable(name, text, objection))
                    else:
                        values[keys[name].field] = value
                elif name in cls.refused:
                    if not _is_spelling_of(cls.refused[name], text):
                        raise ValueError("this key is not supported")
                elif name in cls.refused_in_training:
                    if not _is_spelling_of(cls.refused_in_training[name], text):
                        untrainable.append(Untrainable(name, text, f"{name}={text[:60]} is not supported in training"))
                elif name not in cls.inert:
                    spellings = {known.lower(): known for known in cls.vocabulary()}
                    near = difflib.get_close_matches(name.lower(), spellings, 1, 0.75)
                    if near and name not in known_elsewhere:
                        raise ValueError(f"unknown key; did you mean {spellings[near[0]]}?")
                    warn(f"{where}: no Darknet reads {name} in [{section.name}]; it has no effect")
            except ValueError as error:
                raise DarknetError(f"{where}: {name}={text[:60]}: {error}") from None
        for name, declared in keys.items():
            if declared.default is dataclasses.MISSING and declared.field not in values:
                raise DarknetError(f"{section.where}: [{section.name}] needs {name}=")
        return cls(origin=section, untrainable=tuple(untrainable), **values)

    def __post_init__(self) -> None:
        for name, declared in self.keys().items():
            value = getattr(self, declared.field)
            if value is declared.default:
                continue
            if typing.get_origin(declared.type) is tuple and value is not None:
                value = tuple(value) if isinstance(value, Collection) else (value,)
                object.__setattr__(self, declared.field, value)
            if objection := declared.objection(name, value):
                raise self.fault(objection, name)

    def training_faults(self) -> list[DarknetError]:
        """What is no obstacle to inference, but is to training."""
        return [self.fault(line.objection, line.name) for line in self.untrainable]

    def fault(self, message: str, name: str = "") -> DarknetError:
        """An error at the line of the key `name`, or else of the section."""
        if self.origin is None:
            return DarknetError(f"[{self.sections[0]}]: {message}")
        option = self.origin.options.get(name)
        return DarknetError(f"{option.where if option else self.origin.where}: {message}")

    def given(self) -> dict[str, Any]:
        """The keys that stand in the cfg or differ from their defaults."""
        written = self.origin.options if self.origin else {}
        values = {name: (getattr(self, key.field), key.default) for name, key in self.keys().items()}
        return {name: v for name, (v, default) in values.items() if v is not None and (name in written or v != default)}

    def forks(self) -> set[Dialect]:
        """The forks whose own sections, keys or words this uses."""
        keys, forks = self.keys(), {self.only}
        for name, value in self.given().items():
            forks |= {keys[name].only, keys[name].choices.get(value)}
        return {fork for fork in forks if fork}

    def __repr__(self) -> str:
        arguments = (f"{self.keys()[name].field}={value!r}" for name, value in self.given().items())
        return f"{type(self).__name__}({', '.join(arguments)})"
