"""Small integers packed in 32-bit words, and the instructions that add a word's products to a sum."""

from typing import NamedTuple, Self

from jdarknet.kernels.host import Host
from jdarknet.kernels.language.scalars import Value
from jdarknet.kernels.language.vectors import Words

# By the lanes: the feature that it needs, and the intrinsic.
_MULTIPLY_PAIRS = {8: ("avx2", "avx2.pmadd.wd"), 16: ("avx512bw", "avx512.pmaddw.d.512")}


class Pairs(Words):
    """Two 16-bit integers in each word, on which arithmetic works apart."""

    def _with(self, operation: str, other: Self | float) -> Self:
        halves = _split(self, 2)
        right = _split(other, 2).name if isinstance(other, Words) else f"splat (i16 {int(other)})"
        result = Value.of(halves.type, f"{operation} {halves}, {right}")
        return self.of(self.type, f"bitcast {result} to {self.type}")


def _split(words: Words, parts: int) -> Value:
    type = f"<{parts * words.lanes} x i{32 // parts}>"
    return Value.of(type, f"bitcast {words} to {type}")


def _call(name: str, *arguments: Value, like: Words) -> Words:
    return Words.of(like.type, f"call {like.type} @llvm.{name}({', '.join(map(str, arguments))})")


class Packing(NamedTuple):
    """How many inputs, or weights, a word holds. Weights are signed, and so are inputs except for VNNI's bytes."""

    host: Host
    parts: int

    @classmethod
    def densest(cls, host: Host) -> Packing:
        """AVX2's own product of bytes saturates, so it takes pairs."""
        has_vnni = host.has("avx512vnni") or (host.has("avxvnni") and host.lanes <= 8)
        return cls(host, 4 if has_vnni or host.has("dotprod") else 2)

    @property
    def bits(self) -> int:
        return 32 // self.parts

    @property
    def ones(self) -> int:
        """The word with 1 in each part."""
        return sum(1 << part * self.bits for part in range(self.parts))

    @property
    def has_signed_inputs(self) -> bool:
        return self.parts == 2 or not self.host.is_x86

    def dot(self, inputs: Words, weights: Words, total: Words) -> Words:
        """The total plus the products of the parts, lane by lane. It wraps round, and never saturates."""
        lanes = total.lanes
        if self.parts == 2:
            return total + self._products_of_pairs(inputs, weights)
        name = f"x86.avx512.vpdpbusd.{32 * lanes}" if self.host.is_x86 else "aarch64.neon.sdot.v4i32.v16i8"
        return _call(name, total, _split(inputs, 4), _split(weights, 4), like=total)

    def _products_of_pairs(self, a: Words, b: Words) -> Words:
        """LLVM joins x86's instruction with the sum after it, where there is VNNI."""
        feature, name = _MULTIPLY_PAIRS.get(a.lanes, ("", ""))
        if self.host.has(feature):
            return _call(f"x86.{name}", _split(a, 2), _split(b, 2), like=a)
        a, b = a.viewed_as(Words), b.viewed_as(Words)
        return (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16)
