"""The language's vectors: of floats, of 32-bit words, and of truth values."""

import struct
from collections.abc import Iterable, Sequence
from typing import ClassVar, Self

import numpy as np

from jdarknet.kernels.language.scalars import Index, Pointer, Value, do, integer, loop


class _Vector(Value):
    element: ClassVar[str]
    suffix: ClassVar[str]  # of the element, in the name of an intrinsic

    @classmethod
    def type_of(cls, lanes: int) -> str:
        return f"<{lanes} x {cls.element}>"

    @classmethod
    def _literal(cls, value: float) -> str:
        return str(int(value))

    @classmethod
    def full(cls, lanes: int, value: float) -> Self:
        return cls(cls.type_of(lanes), f"splat ({cls.element} {cls._literal(value)})")

    @classmethod
    def load(cls, source: Pointer, lanes: int, count: int | None = None) -> Self:
        """Reads `count` elements and no more. The lanes after them hold 0."""
        count = count or lanes
        if count.bit_count() == 1:
            loaded = cls.of(cls.type_of(count), f"load {cls.type_of(count)}, {source}, align 4")
            return loaded.shuffled((min(lane, count) for lane in range(lanes)), cls.full(count, 0))
        arguments = f"{source}, i32 4, {_first(count, lanes)}, {cls.full(lanes, 0)}"
        return cls.of(
            cls.type_of(lanes), f"call {cls.type_of(lanes)} @llvm.masked.load.v{lanes}{cls.suffix}.p0({arguments})"
        )

    @classmethod
    def repeat(cls, source: Pointer, lanes: int, count: int = 1) -> Self:
        """Reads `count` elements, a power of two, and fills the lanes with copies of them."""
        return cls.load(source, count).shuffled(lane % count for lane in range(lanes))

    @property
    def lanes(self) -> int:
        return int(self.type[1:].split()[0])

    def store(self, destination: Pointer, count: int | None = None) -> None:
        """Writes the first `count` lanes and no more."""
        count = count or self.lanes
        if count.bit_count() == 1:
            destination.store(self.shuffled(range(count)))
        else:
            name = f"llvm.masked.store.v{self.lanes}{self.suffix}.p0"
            do(f"call void @{name}({self}, {destination}, i32 4, {_first(count, self.lanes)})")

    def shuffled(self, lanes: Iterable[int], other: Self | None = None) -> Self:
        """The given lanes of this vector, whose numbering runs on through `other`."""
        lanes = list(lanes)
        if lanes == list(range(self.lanes)):
            return self
        order = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        return self.of(self.type_of(len(lanes)), f"shufflevector {self}, {self if other is None else other}, {order}")

    def viewed_as[V: _Vector](self, kind: type[V]) -> V:
        """The same bits."""
        return kind.of(kind.type_of(self.lanes), f"bitcast {self} to {kind.type_of(self.lanes)}")

    def lift(self, other: Self | float) -> Self:
        return other if isinstance(other, _Vector) else self.full(self.lanes, other)

    def _with(self, operation: str, other: Self | float) -> Self:
        return self.of(self.type, f"{operation} {self}, {self.lift(other).name}")

    def intrinsic(self, name: str, *others: Self | float) -> Self:
        arguments = ", ".join(str(self.lift(value)) for value in (self, *others))
        return self.of(self.type, f"call {self.type} @llvm.{name}.v{self.lanes}{self.suffix}({arguments})")


def _first(count: int, lanes: int) -> str:
    return f"<{lanes} x i1> <{', '.join(f'i1 {int(lane < count)}' for lane in range(lanes))}>"


class _Bits(_Vector):
    def __and__(self, other: Self | int) -> Self:
        return self._with("and", other)

    def __or__(self, other: Self | int) -> Self:
        return self._with("or", other)

    def __xor__(self, other: Self | int) -> Self:
        return self._with("xor", other)


class Mask(_Bits):
    element = suffix = "i1"

    def word(self) -> Words:
        """One word, whose low bits are the lanes."""
        bits = Value.of(f"i{self.lanes}", f"bitcast {self} to i{self.lanes}")
        word = Value.of("i32", f"zext {bits} to i32")
        return Words.of(Words.type_of(1), f"bitcast {word} to {Words.type_of(1)}")


class Words(_Bits):
    element = suffix = "i32"

    @classmethod
    def repeated(cls, value: Index, lanes: int) -> Self:
        return cls.of(cls.type_of(2), f"bitcast {integer(value)} to {cls.type_of(2)}").shuffled([0] * lanes)

    @classmethod
    def counting(cls, start: Index, lanes: int) -> Self:
        """start, start + 1, and so on."""
        steps = cls(cls.type_of(lanes), f"<{', '.join(f'i32 {lane}' for lane in range(lanes))}>")
        return cls.repeated(start, lanes) + steps

    def __add__(self, other: Self | int) -> Self:
        return self._with("add", other)

    def __sub__(self, other: Self | int) -> Self:
        return self._with("sub", other)

    def __mul__(self, other: Self | int) -> Self:
        return self._with("mul", other)

    def __lshift__(self, bits: int) -> Self:
        return self._with("shl", bits)

    def __rshift__(self, bits: int) -> Self:
        return self._with("ashr", bits)

    def fma(self, factor: Self | int, addend: Self) -> Self:
        return self * factor + addend

    def equals(self, other: Self | int) -> Mask:
        return Mask.of(Mask.type_of(self.lanes), f"icmp eq {self}, {self.lift(other).name}")

    def store_bytes(self, destination: Pointer, count: int) -> None:
        """Writes the low byte of each of the first `count` lanes."""
        narrow = Value.of(f"<{count} x i8>", f"trunc {self.shuffled(range(count))} to <{count} x i8>")
        do(f"store {narrow}, {destination}, align 1")

    def popcount(self) -> Self:
        return self.intrinsic("ctpop")

    def to_floats(self) -> Floats:
        return Floats.of(Floats.type_of(self.lanes), f"sitofp {self} to {Floats.type_of(self.lanes)}")

    def as_floats(self) -> Floats:
        """The same bits."""
        return self.viewed_as(Floats)


class Floats(_Vector):
    """Each operation rounds as written: LLVM is not free to reorder or contract them."""

    element, suffix = "float", "f32"

    @classmethod
    def _literal(cls, value: float) -> str:
        return f"0x{struct.pack('>d', np.float32(value)).hex()}"

    def __add__(self, other: Self | float) -> Self:
        return self._with("fadd", other)

    def __sub__(self, other: Self | float) -> Self:
        return self._with("fsub", other)

    def __mul__(self, other: Self | float) -> Self:
        return self._with("fmul", other)

    def __truediv__(self, other: Self | float) -> Self:
        return self._with("fdiv", other)

    def __neg__(self) -> Self:
        return self.of(self.type, f"fneg {self}")

    def fma(self, factor: Self | float, addend: Self | float) -> Self:
        """self·factor + addend, rounded once."""
        return self.intrinsic("fma", factor, addend)

    def compared(self, relation: str, other: Self | float) -> Mask:
        return Mask.of(Mask.type_of(self.lanes), f"fcmp {relation} {self}, {self.lift(other).name}")

    def __lt__(self, other: Self | float) -> Mask:
        return self.compared("olt", other)

    def __gt__(self, other: Self | float) -> Mask:
        return self.compared("ogt", other)

    def __ge__(self, other: Self | float) -> Mask:
        return self.compared("oge", other)

    def is_nan(self) -> Mask:
        return self.compared("uno", self)

    def to_words(self) -> Words:
        """Rounded towards 0."""
        return Words.of(Words.type_of(self.lanes), f"fptosi {self} to {Words.type_of(self.lanes)}")

    def as_words(self) -> Words:
        """The same bits."""
        return self.viewed_as(Words)


type Kind = type[Floats | Words]  # what the 32 bits of a lane stand for


def transposed(rows: Sequence[Floats]) -> Sequence[Floats]:
    """The columns of a square of vectors, by rounds of interleaving."""
    half = len(rows) // 2
    orders = [[start + lane // 2 + lane % 2 * len(rows) for lane in range(len(rows))] for start in (0, half)]
    for _ in range(half.bit_length()):
        rows = [rows[i].shuffled(order, rows[half + i]) for i in range(half) for order in orders]
    return rows


def interleaved(planes: Sequence[Floats]) -> Floats:
    """One long vector: the first lane of each of up to four planes, then the second of each, and so on."""
    lanes, (a, b, c, d) = planes[0].lanes, (planes[plane % len(planes)] for plane in range(4))
    order = [plane * lanes + lane for lane in range(lanes) for plane in range(len(planes))]
    return a.shuffled(range(2 * lanes), b).shuffled(order, c.shuffled(range(2 * lanes), d))


def fill(destination: Pointer, words: Index, value: Floats | float, lanes: int) -> None:
    """A vector must hold the same in each lane."""
    whole = Floats.full(lanes, 0).lift(value)
    for vector in loop(words // lanes):
        whole.store(destination + vector * lanes)
    for word in loop(words // lanes * lanes, words):
        whole.store(destination + word, 1)
