"""Sections as frozen dataclasses: a field is a cfg key, with its type, default and range."""

import dataclasses
import difflib
import functools
import inspect
import math
import re
import types
import typing
from collections.abc import Collection, Hashable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self, dataclass_transform

import numpy as np

from jdarknet.formats.cfg import Section, format_value
from jdarknet.formats.errors import DarknetError, warn
from jdarknet.formats.paths import locate
from jdarknet.layers.dialect import Dialect

SECTIONS: dict[str, type[Spec]] = {}  # by each of their names. A class adds itself when it is defined
_PLAIN_TYPES = (bool, int, float, str)


def key(
    *,
    default: Any = dataclasses.MISSING,
    name: str | None = None,
    only: Dialect | None = None,
    low: float = -math.inf,
    high: float = math.inf,
    choices: Collection[str] = (),
    own_words: Mapping[str, Dialect] | None = None,
    training: bool = False,
) -> Any:
    """Declares a key that needs more than its type and default.

    Args:
        default: its value when absent; without one, the key is required.
        name: its spelling in a cfg, where that is no Python name.
        only: the one fork that reads it. Using it selects that dialect.
        low: the least value allowed.
        high: the greatest.
        choices: the words allowed.
        own_words: those of them that only one fork knows.
        training: it matters only in training, so a cfg with a value that is not allowed still loads for inference.

    Returns:
        A dataclass field.

    Example:
        >>> class Gain(jd.layers.Layer):
        ...     sections = ("gain",)
        ...     factor: float = jd.layers.key(default=1.0, low=0)
        >>> Gain(factor=-1)
        Traceback (most recent call last):
        jdarknet.formats.errors.DarknetError: [gain]: factor must be at least 0, not -1
    """
    limits = {"low": low, "high": high, "choices": choices, "own_words": own_words or {}}
    return dataclasses.field(default=default, metadata={"name": name, "only": only, "training": training, **limits})


class Declaration(NamedTuple):
    """All that is known of a key."""

    field: str
    type: Any
    default: Any
    only: Dialect | None = None
    low: float = -math.inf
    high: float = math.inf
    choices: Collection[str] = ()
    own_words: Mapping[str, Dialect] = {}
    training: bool = False

    @classmethod
    def of(cls, field: dataclasses.Field, kind: Any) -> Declaration:
        details = {name: value for name, value in field.metadata.items() if name in cls._fields}
        if typing.get_origin(kind) in (types.UnionType, typing.Union):  # with None
            kind = next(each for each in typing.get_args(kind) if each is not types.NoneType)
        if typing.get_origin(kind) is Literal and all(isinstance(word, str) for word in typing.get_args(kind)):
            kind, details["choices"] = str, typing.get_args(kind)
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        return cls(field.name, kind, default, **details)

    @property
    def is_list(self) -> bool:
        return typing.get_origin(self.type) is tuple

    @property
    def fits_a_cfg(self) -> bool:
        kinds = set(typing.get_args(self.type)) - {...} if self.is_list else {self.type}
        return hasattr(self.type, "read") or (len(kinds) == 1 and kinds.pop() in _PLAIN_TYPES)

    def parse(self, text: str, folder: Path) -> Any:
        if not text:
            raise ValueError("the value is missing")
        if not self.fits_a_cfg:
            raise ValueError("a key's type is bool, int, float, str, or a tuple of one of them")
        if hasattr(self.type, "read"):
            return self.type.read(locate(text, folder, folder.absolute().parent))
        text = text.removesuffix(",")
        if self.is_list:
            return tuple(_plain(part.strip(), typing.get_args(self.type)[0]) for part in text.split(","))
        return _plain(text.strip(), self.type)

    def reads_back(self, value: Any) -> bool:
        """Whether a line of a cfg can hold the value."""
        if hasattr(self.type, "read"):
            return True
        text = format_value(value)
        try:
            parsed = self.parse(text, Path())
        except ValueError:
            return False
        is_same = format_value(parsed) == text and np.shape(parsed) == np.shape(value)
        return is_same and value is not None and not re.search(r"[#;\r\n]", text)

    def objection(self, name: str, value: Any) -> str | None:
        """Why the key cannot have a value, if it cannot."""
        if self.choices and value not in self.choices:
            near = ["logistic"] if value == "sigmoid" else difflib.get_close_matches(str(value).lower(), self.choices)
            advice = f"did you mean {near[0]}?" if near else f"choose from {', '.join(self.choices)}"
            return f"unknown {name} {value!r}; {advice}"
        parts = typing.get_args(self.type)
        if self.is_list and value is not None and ... not in parts and len(value) != len(parts):
            return f"{name} needs {len(parts)} values, not {len(value)}"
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


def _plain(text: str, kind: type) -> Any:
    if kind is str:
        return text
    if not re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", text) or abs(float(text)) > 3e38:
        hint = "; write decimals with a point" if re.fullmatch(r"-?\d*,\d+", text) else ""
        raise ValueError(f"expected a number{hint}")
    if kind is not float and not (float(text).is_integer() and abs(float(text)) < 2**31):
        raise ValueError("expected a whole number below 2³¹")
    return kind(float(text))


def _is_spelling_of(value: str, text: str) -> bool:
    return value in (text, re.sub(r"\.0*$", "", text))


def _keep_inherited_declarations(cls: type) -> None:
    """`size = 3` in a subclass changes that key's default alone. A dataclass would ignore it, or drop its limits."""
    inherited = {name: field for base in reversed(cls.__mro__[1:]) for name, field in _fields_of(base).items()}
    annotations = inspect.get_annotations(cls)
    for name, field in inherited.items():
        if name in vars(cls) and not isinstance(vars(cls)[name], dataclasses.Field):
            setattr(cls, name, dataclasses.field(default=vars(cls)[name], metadata=field.metadata))
            annotations.setdefault(name, field.type)
    cls.__annotations__ = annotations


def _fields_of(cls: type) -> dict[str, dataclasses.Field]:
    return {field.name: field for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else {}


def _has_member(cls: type, name: str) -> bool:
    return hasattr(cls, name) and name not in _fields_of(cls)


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(key, dataclasses.field))
class _Record:
    def __init_subclass__(cls) -> None:
        _keep_inherited_declarations(cls)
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

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if isinstance(cls.sections, str) or "sections" in _fields_of(cls):
            raise TypeError(f'{cls.__name__}: write its names as a plain tuple, such as sections = ("blend",)')
        for name in inspect.get_annotations(cls).keys() & _fields_of(cls).keys():
            if name in _fields_of(Spec) or any(_has_member(base, name) for base in cls.__bases__):
                advice = f'use another field with key(name="{name}"), or for a class constant no annotation'
                raise TypeError(f"{cls.__name__}: every layer has a `{name}` already; {advice}")
        for name in vars(cls).get("sections", ()):
            if not re.fullmatch(r"\w[\w-]*", name) or name.isdecimal():
                raise TypeError(f"{cls.__name__}: {name!r} cannot name a section: use letters, digits, `_` and `-`")
            if name in SECTIONS and SECTIONS[name].is_built_in() and not cls.is_built_in():
                raise TypeError(f"{cls.__name__}: [{name}] is one of Darknet's sections; choose another name")
            SECTIONS[name] = cls

    @classmethod
    def is_built_in(cls) -> bool:
        return cls.__module__.startswith("jdarknet.")

    @classmethod
    @functools.cache
    def keys(cls) -> dict[str, Declaration]:
        kinds = typing.get_type_hints(cls)
        fields = (field for field in dataclasses.fields(cls) if field.name not in ("origin", "untrainable"))
        return {field.metadata.get("name") or field.name: Declaration.of(field, kinds[field.name]) for field in fields}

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
                    value = keys[name].parse(text, folder)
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
        if not self.sections:
            raise TypeError(f'{type(self).__name__} needs a name, such as sections = ("blend",)')
        for name, declared in self.keys().items():
            value = getattr(self, declared.field)
            if value is declared.default:
                continue
            if declared.is_list and value is not None:
                value = tuple(value) if isinstance(value, Collection) and not isinstance(value, str) else (value,)
                object.__setattr__(self, declared.field, value)
            if not isinstance(value, Hashable):
                raise TypeError(f"{type(self).__name__}: {name} must be hashable; for a list, use tuple[int, ...]")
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
        given = {}
        for name, declared in self.keys().items():
            value = getattr(self, declared.field)
            if value != declared.default or (name in written and value is not None):
                given[name] = value
        return given

    def forks(self) -> set[Dialect]:
        """The forks whose own sections, keys or words this uses."""
        keys, forks = self.keys(), {self.only}
        for name, value in self.given().items():
            forks |= {keys[name].only, keys[name].own_words.get(value)}
        return {fork for fork in forks if fork}

    def __repr__(self) -> str:
        arguments = (f"{self.keys()[name].field}={value!r}" for name, value in self.given().items())
        return f"{type(self).__name__}({', '.join(arguments)})"
