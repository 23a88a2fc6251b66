"""Choosing kernels by shape, and calling them. These functions take and give arrays in a program being traced."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import jax

from jdarknet.kernels.bridge import calls
from jdarknet.kernels.graphs.formulas import Formula
from jdarknet.kernels.host import Host
from jdarknet.kernels.kernel import Kernel, how_many
from jdarknet.kernels.language.dots import Packing, Pairs
from jdarknet.kernels.language.vectors import Floats
from jdarknet.kernels.nests.bits import WORD, Signs, Xnor
from jdarknet.kernels.nests.chain import Chain
from jdarknet.kernels.nests.depthwise import Depthwise, Maxpool
from jdarknet.kernels.nests.direct import Direct
from jdarknet.kernels.nests.direct_gradient import DepthwiseGradient, DirectGradient
from jdarknet.kernels.nests.geometry import Axis
from jdarknet.kernels.nests.integers import IntegerDirect, IntegerPanels, IntegerWinograd, PackedLevels, Rounding
from jdarknet.kernels.nests.links import Link
from jdarknet.kernels.nests.maps import Piece, Source, Tail
from jdarknet.kernels.nests.narrow import Narrow
from jdarknet.kernels.nests.pooling_gradient import Unpool
from jdarknet.kernels.nests.sums import WeightGradient
from jdarknet.kernels.nests.sweeps import Sweep
from jdarknet.kernels.nests.tiling import Tiling
from jdarknet.kernels.nests.transforms import is_exact, tile_sides
from jdarknet.kernels.nests.transposition import Transposition
from jdarknet.kernels.nests.winograd import Winograd
from jdarknet.kernels.nests.winograd_gradient import WinogradGradient

Arrays = Sequence[jax.Array]

_SHORT_ROW = 6
_PACKING_CYCLES = 1.2  # for each word of weights, which goes out to memory
_FEW_WEIGHTS = 64 * 64  # for each tap. Up to here, transforms for a stride cost a weight gradient more than they save


class Map(NamedTuple):
    """An array, and the pieces that it is made of. If a kernel reads those, XLA never has to make it."""

    array: jax.Array
    source: Source
    operands: Arrays  # of the source
    after: Arrays = ()  # what its reader waits for. XLA starts a call as soon as it can, whatever memory that takes

    def joined(self) -> Map:
        return Map.whole(self.array)._replace(after=self.after)

    @classmethod
    def whole(cls, array: jax.Array) -> Map:
        shape = array.shape if array.ndim == 4 else (1, 1, math.prod(array.shape[:-1]), array.shape[-1])
        return cls(array, Source.whole(shape), [array])


class Layer(NamedTuple):
    """A sliding window and its tail, before any choice of how to compute them."""

    kind: Literal["conv", "transposed conv", "sign conv", "integer conv", "rounding", "maxpool"]
    rows: Axis
    columns: Axis
    weights: jax.Array | None = None  # HWIO
    groups: int = 1
    is_fixed: bool = False  # the weights are constants, which can be packed ahead
    tail: Tail = Tail()
    operands: Sequence[jax.Array] = ()  # of the tail
    grid: Arrays = ()  # for an integer conv, the one array that says how its input is rounded
    packing: Packing | None = None  # of that, once it is chosen


def forward(host: Host, x: Map, layers: Sequence[Layer]) -> jax.Array:
    """Layers in a row, in as few kernels as pays."""
    layers = [part for layer in layers for part in _with_rounding(host, x.source.batch, layer)]
    while layers:
        y, done = _by_winograd(host, x, layers) or _by_chain(host, x, layers)
        x, layers = Map.whole(y), layers[done:]
    return x.array


def weight_gradient(host: Host, x: Map, dy: jax.Array, rows: Axis, columns: Axis, groups: int) -> jax.Array:
    link = _convolution(host, rows, columns, x.source.channels, dy.shape[3], groups, Tail())
    kernel: WeightGradient
    if isinstance(link, Depthwise):
        kernel = DepthwiseGradient(host, x.source, link)
    elif _winograd(x.source, link) and (rows.stride == 1 or link.channels * link.filters > _FEW_WEIGHTS):
        x = _for_rereading(host, x) if len(x.source.pieces) == 1 else x.joined()
        tiling = Tiling(x.source.batch, rows, columns, max(tile_sides(rows, columns)))
        kernel = WinogradGradient(host, x.source, tiling, link.filters)
    else:
        source, (link,) = _in_long_rows(x.source, [link])
        kernel = DirectGradient(host, source, link)
    return calls.run(kernel, *x.operands, dy, after=x.after)[0]


def unpool(host: Host, x: Map, dy: jax.Array, rows: Axis, columns: Axis) -> jax.Array:
    x = x.joined() if x.source.is_enlarged else _for_rereading(host, x)
    return calls.run(Unpool(host, x.source, rows, columns), *x.operands, dy)[0]


def sweep(host: Host, formula: Formula, maps: Sequence[Map], by_channel: Arrays, summed: bool) -> Arrays:
    maps = [x if x.source.is_in_place else x.joined() for x in maps]
    kernel = Sweep(host, maps[0].array.shape, tuple(x.source.pieces[0] for x in maps), formula, summed)
    return calls.run(kernel, *(x.operands[0] for x in maps), *by_channel, after=maps[0].after)[: len(formula.outputs)]


def total(host: Host, x: jax.Array, stretches: int, width: int) -> jax.Array:
    """The sum over the middle axis of x as [stretches, any, width], flat."""
    return calls.run(Sweep(host, (x.size // width, width), (Piece(width, 0, width),), Formula(), True, stretches), x)[0]


def _for_rereading(host: Host, x: Map) -> Map:
    """With its long formulas done by sweeps, for a kernel that reads a value more than once.

    Each sweep waits for what the kernel does, so the backward pass makes its own, and none is kept in between.
    """
    pieces, operands = [], list[jax.Array]()
    for piece, arrays in x.source.by_piece(x.operands):
        if piece.formula.is_long:
            whole = Map.whole(arrays[0])._replace(after=x.after)
            arrays = list(sweep(host, piece.formula, [whole], arrays[1:], summed=False))
            piece = piece._replace(formula=Formula())
        pieces.append(piece)
        operands += arrays
    return x._replace(source=x.source._replace(pieces=tuple(pieces)), operands=operands)


def _convolution(
    host: Host, rows: Axis, columns: Axis, channels: int, filters: int, groups: int, tail: Tail
) -> Direct | Depthwise:
    depth = channels // groups
    if channels == filters and (depth == 1 or (groups > 1 and host.lanes % (2 * depth) == 0)):
        return Depthwise(host, rows, columns, channels, filters, tail, depth)
    return Direct(host, rows, columns, channels, filters, tail, groups)


def _with_rounding(host: Host, batch: int, layer: Layer) -> list[Layer]:
    """An integer conv follows a layer that packs its input: in pairs for Winograd, or else as densely as it can."""
    if layer.kind != "integer conv":
        return [layer]
    assert layer.weights is not None
    depth = layer.weights.shape[2]

    def cycles(packing: Packing) -> float:
        words = layer.groups * how_many(depth, packing.parts)
        (link,) = _links(host, layer._replace(packing=packing), words)
        kernel = _winograd(Source.whole((batch, link.rows.size, link.columns.size, words)), link, 1, layer.is_fixed)
        return kernel.cycles if kernel else batch * link.cycles

    packing = min(Packing.densest(host), Packing(host, 2), key=cycles)
    rows, columns = (Axis(axis.size, axis.size) for axis in (layer.rows, layer.columns))
    rounding = Layer("rounding", rows, columns, groups=layer.groups, grid=layer.grid, packing=packing)
    return [rounding, layer._replace(packing=packing)]


def _links(host: Host, layer: Layer, channels: int) -> list[Link]:
    rows, columns, groups, tail = layer.rows, layer.columns, layer.groups, layer.tail
    if layer.packing and layer.kind == "rounding":
        words = groups * how_many(channels // groups, layer.packing.parts)
        return [Rounding(host, rows, columns, channels, words, tail, groups, layer.packing)]
    if layer.weights is None:
        return [Maxpool(host, rows, columns, channels, channels, tail)]
    depth, filters = layer.weights.shape[2:]
    if layer.packing:
        return [IntegerDirect(host, rows, columns, channels, filters, tail, groups, layer.packing)]
    if layer.kind == "conv":
        return [_convolution(host, rows, columns, channels, filters, groups, tail)]
    if layer.kind == "transposed conv":
        return [_convolution(host, rows.transposed(), columns.transposed(), channels, depth * groups, groups, tail)]
    words = groups * how_many(depth, WORD)
    signs = Signs(host, Axis(rows.size, rows.size), Axis(columns.size, columns.size), channels, words, Tail(), groups)
    return [signs, Xnor(host, rows, columns, words, filters, tail, groups, depth)]


def _packed(host: Host, x: Map, layer: Layer, packer: Kernel | None) -> Arrays:
    """Its weights as a kernel takes them. Those that change are packed only when their turn comes."""
    if layer.weights is None:
        return layer.grid
    weights, after = layer.weights, [] if layer.is_fixed else [x.operands[0], *x.after]
    if layer.kind == "transposed conv":
        (weights,) = calls.run(Transposition(host, weights.shape, layer.groups), weights, after=after)
    if layer.packing:
        (weights,) = calls.run(PackedLevels(host, weights.shape, layer.packing), weights, after=after)
    grid = layer.grid if isinstance(packer, IntegerPanels) else ()
    return calls.run(packer, weights, *grid, after=after) if packer else [weights]


def _winograd(source: Source, link: Link, pool: int = 1, is_fixed: bool = True) -> Winograd | None:
    """The quickest of Winograd's kernels for a link, if it beats the link's own."""
    is_paired = isinstance(link, IntegerDirect) and link.packing.parts == 2
    if not (isinstance(link, Direct) and (is_paired or type(link) is Direct)):
        return None
    if link.groups > 1 or min(link.channels, link.filters) < link.host.lanes:
        return None
    nest, kind = (IntegerWinograd, Pairs) if is_paired else (Winograd, Floats)
    sides = [side for side in tile_sides(link.rows, link.columns) if side % pool == 0]
    tilings = [Tiling(source.batch, link.rows, link.columns, side, kind) for side in sides]
    tilings = [each for each in tilings if not is_paired or is_exact(each.transforms, 2 * link.terms)]
    kernels = [nest(link.host, source, each, link.filters, link.tail, pool) for each in tilings]
    per_word = 0 if is_fixed else _PACKING_CYCLES
    cycles: dict[Winograd | None, float] = {kernel: kernel.cycles + per_word * kernel.weights for kernel in kernels}
    cycles[None] = source.batch * link.cycles + per_word * link.weights
    return min(cycles, key=cycles.__getitem__)


def _by_winograd(host: Host, x: Map, layers: Sequence[Layer]) -> tuple[jax.Array, int] | None:
    """The result, and how many of the layers it covers."""
    layer, is_pooled = layers[0], len(layers) > 1 and _halves(layers[1])
    x = x if all(piece.channels >= host.lanes for piece in x.source.pieces) else x.joined()
    kernel = _winograd(x.source, _links(host, layer, x.source.channels)[0], 1 + is_pooled, layer.is_fixed)
    if kernel is None:
        return None
    x = _for_rereading(host, x)
    kernel = dataclasses.replace(kernel, source=x.source)
    weights = _packed(host, x, layer, kernel.packer())
    return calls.run(kernel, *x.operands, *weights, *layer.operands, after=x.after)[0], 1 + is_pooled


def _halves(layer: Layer) -> bool:
    """Whether it is a plain maxpool over blocks of 2×2."""
    is_aligned = all(axis == Axis(2 * axis.outputs, axis.outputs, 2, 2) for axis in (layer.rows, layer.columns))
    return layer.kind == "maxpool" and is_aligned and layer.tail == Tail()


def _by_chain(host: Host, x: Map, layers: Sequence[Layer]) -> tuple[jax.Array, int]:
    links, ends = _links(host, layers[0], x.source.channels), []
    for layer in layers[1:]:
        more = _links(host, layer, links[-1].filters)
        if not _joins(links, more[0], x.source.batch):
            break
        ends.append(len(links) - 1)
        links += more
    ends.append(len(links) - 1)
    shape = Chain(host, x.source, tuple(links)).results()[0].shape
    source, links = _in_long_rows(x.source, links)
    links, operands = [Narrow.in_place_of(link) for link in links], list(x.operands)
    for layer, end in zip(layers, ends):
        operands += *_packed(host, x, layer, links[end].packer()), *layer.operands
    return calls.run(Chain(host, source, tuple(links)), *operands, after=x.after)[0].reshape(shape), len(ends)


def _joins(chain: Sequence[Link], link: Link, batch: int) -> bool:
    """Whether a link should join a chain, which best ends where the map is narrowest."""
    source = Source.whole((batch, link.rows.size, link.columns.size, link.channels))
    is_heavy = sum(each.weights for each in (*chain, link)) > link.host.cache // 2
    if is_heavy or isinstance(link, Signs) or _winograd(source, link):
        return False
    chain = [each for each in chain if not isinstance(each, Rounding)]
    if not chain or isinstance(link, Rounding):
        return True
    last = chain[-1]
    if link.overlaps:  # where two threads' bands meet, both compute the rows that it shares
        is_first_window = not any(each.overlaps for each in chain[1:])
        return is_first_window and not isinstance(link, Maxpool) and last.filters >= last.inputs
    return last.filters >= last.inputs or link.filters <= link.inputs


def _in_long_rows[L: Link](source: Source, links: Sequence[L]) -> tuple[Source, list[L]]:
    """Where no window looks at a neighbour, a batch is one tall image, whose rows may have any length."""
    if source.is_enlarged or not all(link.rows.is_pointwise and link.columns.is_pointwise for link in links):
        return source, list(links)
    positions = math.prod(source[:3])
    width = source.width if source.width >= _SHORT_ROW else max(n for n in range(1, 65) if positions % n == 0)
    rows, columns = Axis(positions // width, positions // width), Axis(width, width)
    reshaped = source._replace(batch=1, height=rows.size, width=width)
    return reshaped, [dataclasses.replace(link, rows=rows, columns=columns) for link in links]
