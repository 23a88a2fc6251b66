"""Choosing kernels by shape, and calling them. These functions take and give arrays in a program being traced."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import jax

from jdarknet.kernels import bridge
from jdarknet.kernels.bands import Chain, Link
from jdarknet.kernels.bits import WORD, Signs, Xnor
from jdarknet.kernels.depthwise import Depthwise, Maxpool
from jdarknet.kernels.direct import Direct, Narrow
from jdarknet.kernels.direct_gradient import DepthwiseGradient, DirectGradient
from jdarknet.kernels.formulas import Formula
from jdarknet.kernels.geometry import Axis
from jdarknet.kernels.host import Host
from jdarknet.kernels.kernel import Kernel, how_many
from jdarknet.kernels.maps import Source, Tail
from jdarknet.kernels.pooling_gradient import Unpool
from jdarknet.kernels.sums import WeightGradient
from jdarknet.kernels.sweeps import Sweep
from jdarknet.kernels.transposition import Transposition
from jdarknet.kernels.winograd import TUNE, Winograd
from jdarknet.kernels.winograd_gradient import WinogradGradient

_MOST_POINTS = 6  # along one axis of Winograd's transforms. More would round too coarsely
_SHORT_ROW = 6


class Map(NamedTuple):
    """An array, and the pieces that it is made of. If a kernel reads those, XLA never has to make it."""

    array: jax.Array
    source: Source
    pieces: Sequence[jax.Array]

    @classmethod
    def whole(cls, array: jax.Array) -> "Map":
        shape = array.shape if array.ndim == 4 else (1, 1, math.prod(array.shape[:-1]), array.shape[-1])
        return cls(array, Source.whole(shape), [array])


class Layer(NamedTuple):
    """A sliding window and its tail, before any choice of how to compute them."""

    kind: Literal["conv", "transposed conv", "sign conv", "maxpool"]
    rows: Axis
    columns: Axis
    weights: jax.Array | None = None  # HWIO
    groups: int = 1
    is_fixed: bool = False  # the weights are constants, which can be packed ahead
    tail: Tail = Tail()
    operands: Sequence[jax.Array] = ()  # of the tail


def forward(host: Host, x: Map, layers: Sequence[Layer]) -> jax.Array:
    """Layers in a row, in as few kernels as pays."""
    while layers:
        y, done = _by_winograd(host, x, layers) or _by_chain(host, x, layers)
        x, layers = Map.whole(y), layers[done:]
    return x.array


def _packed(host: Host, x: Map, layer: Layer, packer: Kernel | None) -> jax.Array:
    """The weights as a kernel takes them. Left to itself, XLA would pack all at the start of a step, and keep them."""
    weights, after = layer.weights, [] if layer.is_fixed else x.pieces[:1]
    if layer.kind == "transposed conv":
        (weights,) = bridge.run(Transposition(host, weights.shape, layer.groups), weights, after=after)
    return bridge.run(packer, weights, after=after)[0] if packer else weights


def weight_gradient(host: Host, x: Map, cotangent: jax.Array, rows: Axis, columns: Axis, groups: int) -> jax.Array:
    link = _convolution(host, rows, columns, x.source.channels, cotangent.shape[3], groups, Tail())
    kernel: WeightGradient
    if isinstance(link, Depthwise):
        kernel = DepthwiseGradient(host, x.source, link)
    elif _winograd(x.source, link):
        x = x if len(x.pieces) == 1 else Map.whole(x.array)
        kernel = WinogradGradient(host, x.source, rows, columns, link.filters, _MOST_POINTS + 1 - rows.taps)
    else:
        source, (link,) = _in_long_rows(x.source, [link])
        kernel = DirectGradient(host, source, link)
    return bridge.run(kernel, *x.pieces, cotangent)[0]


def sweep(
    host: Host, formula: Formula, maps: Sequence[Map], by_channel: Sequence[jax.Array], is_summed: bool, after: Sequence[jax.Array]
) -> Sequence[jax.Array]:
    maps = [x if len(x.pieces) == 1 and not x.source.is_enlarged else Map.whole(x.array) for x in maps]
    kernel = Sweep(host, maps[0].array.shape, tuple(x.source.pieces[0] for x in maps), formula, is_summed)
    return bridge.run(kernel, *(x.pieces[0] for x in maps), *by_channel, after=after)[: len(formula.outputs)]


def unpool(host: Host, x: Map, cotangent: jax.Array, rows: Axis, columns: Axis) -> jax.Array:
    x = Map.whole(x.array) if x.source.is_enlarged else x
    return bridge.run(Unpool(host, x.source, rows, columns), *x.pieces, cotangent)[0]


def _convolution(host: Host, rows: Axis, columns: Axis, channels: int, filters: int, groups: int, tail: Tail) -> Link:
    if groups == channels == filters:
        return Depthwise(host, rows, columns, channels, filters, tail)
    return Direct(host, rows, columns, channels, filters, tail, groups)


def _links(host: Host, layer: Layer, channels: int) -> list[Link]:
    rows, columns, weights, groups, tail = layer.rows, layer.columns, layer.weights, layer.groups, layer.tail
    if weights is None:
        return [Maxpool(host, rows, columns, channels, channels, tail)]
    depth, filters = weights.shape[2:]
    if layer.kind == "conv":
        return [_convolution(host, rows, columns, channels, filters, groups, tail)]
    if layer.kind == "transposed conv":
        return [_convolution(host, rows.transposed(), columns.transposed(), channels, depth * groups, groups, tail)]
    words, in_place = groups * how_many(depth, WORD), (Axis(axis.size, axis.size) for axis in (rows, columns))
    signs = Signs(host, *in_place, channels, words, Tail(), groups)
    return [signs, Xnor(host, rows, columns, words, filters, tail, groups, depth)]


def _winograd(source: Source, link: Link, pool: int = 1) -> Winograd | None:
    """The quickest of Winograd's kernels for a link, if it beats the link's own."""
    rows, columns, lanes = link.rows, link.columns, link.host.lanes
    is_plain = all(axis.stride == axis.dilation == axis.spread == 1 and axis.taps == rows.taps for axis in (rows, columns))
    if type(link) is not Direct or link.groups > 1 or not is_plain or rows.taps not in (3, 5):
        return None
    if min(link.channels, link.filters) < lanes:
        return None
    sides = [side for side in range(2, _MOST_POINTS + 2 - rows.taps) if side % pool == 0]
    sides = [int(TUNE("SIDE", 0))] if TUNE("SIDE", 0) and pool == 1 else sides
    kernels = [Winograd(link.host, source, rows, columns, link.filters, link.tail, side, pool) for side in sides]
    best = min(kernels, key=lambda kernel: kernel.cycles)
    return best if best.cycles < source.batch * link.cycles else None


def _halves(layer: Layer) -> bool:
    """Whether it is a plain maxpool over blocks of 2×2."""
    axes = layer.rows, layer.columns
    is_aligned = all(axis == Axis(2 * axis.outputs, axis.outputs, taps=2, stride=2) for axis in axes)
    return layer.kind == "maxpool" and is_aligned and layer.tail == Tail()


def _by_winograd(host: Host, x: Map, layers: Sequence[Layer]) -> tuple[jax.Array, int] | None:
    """The result, and how many of the layers it covers."""
    layer, pooled = layers[0], len(layers) > 1 and _halves(layers[1])
    x = x if all(piece.count >= host.lanes for piece in x.source.pieces) else Map.whole(x.array)
    kernel = _winograd(x.source, _links(host, layer, x.source.channels)[0], 1 + pooled)
    if kernel is None:
        return None
    weights = _packed(host, x, layer, kernel.packer())
    return bridge.run(kernel, *x.pieces, weights, *layer.operands)[0], 1 + pooled


def _joins(chain: Sequence[Link], link: Link, batch: int) -> bool:
    """Whether a link should join a chain. A window in the middle makes those before it compute some rows twice."""
    last, source = chain[-1], Source.whole((batch, link.rows.size, link.columns.size, link.channels))
    if TUNE("NOCHAIN", 0) or sum(each.weights for each in (*chain, link)) > link.host.cache // 2 or _winograd(source, link):
        return False
    if isinstance(link, Signs):
        return False
    if link.overlaps:
        is_first_window = not any(each.overlaps for each in chain[1:])
        return is_first_window and not isinstance(link, Maxpool) and last.filters >= last.channels
    return last.filters >= last.channels or link.filters <= link.channels  # a chain ends where the map is narrowest


def _by_chain(host: Host, x: Map, layers: Sequence[Layer]) -> tuple[jax.Array, int]:
    links: list[Link] = []
    taken: list[Layer] = []
    for layer in layers:
        more = _links(host, layer, links[-1].filters if links else x.source.channels)
        if links and not _joins(links, more[0], x.source.batch):
            break
        links += more
        taken.append(layer)
    shape = Chain(host, x.source, tuple(links)).results()[0].shape
    source, links = _in_long_rows(x.source, links)
    links = [Narrow(**vars_of(link)) if type(link) is Direct and Narrow.suits(link) else link for link in links]
    operands = list(x.pieces)
    for layer, link in zip(taken, (link for link in links if not isinstance(link, Signs))):
        if layer.weights is not None:
            operands.append(_packed(host, x, layer, link.packer()))
        operands += layer.operands
    (y,) = bridge.run(Chain(host, source, tuple(links)), *operands)
    return y.reshape(shape), len(taken)


def vars_of(link):
    return {field.name: getattr(link, field.name) for field in dataclasses.fields(link)}


def _in_long_rows(source: Source, links: Sequence[Link]) -> tuple[Source, list[Link]]:
    """Where no window looks at a neighbour, a batch is one tall image, whose rows may have any length."""
    if source.is_enlarged or not all(link.rows.is_pointwise and link.columns.is_pointwise for link in links):
        return source, list(links)
    positions = math.prod(source[:3])
    width = source.width if source.width >= _SHORT_ROW else max(n for n in range(1, 65) if positions % n == 0)
    rows, columns = Axis(positions // width, positions // width), Axis(width, width)
    reshaped = source._replace(batch=1, height=rows.size, width=width)
    return reshaped, [dataclasses.replace(link, rows=rows, columns=columns) for link in links]
