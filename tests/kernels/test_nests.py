"""Every loop nest on random shapes, against the plain operations. JDARKNET_SEEDS=50 tries many more."""

import os
import random

import jax
import jax.numpy as jnp
import llvmlite.binding as llvm
import numpy as np
import pytest

import jdarknet as jd
from jdarknet.kernels.bridge import calls, compiler
from jdarknet.kernels.bridge.threads import Team
from jdarknet.kernels.host import Host
from jdarknet.kernels.kernel import written
from jdarknet.kernels.language.dots import Packing
from jdarknet.kernels.nests.geometry import Axis
from jdarknet.kernels.nests.transforms import transforms
from jdarknet.ops.binary import sign_conv
from jdarknet.ops.int8 import Grid, integer_conv
from jdarknet.ops.painting import SLACK, Tiles, paint
from jdarknet.ops.windows import Window
from tests.guarded import check, host_with, rewritten

SEEDS = range(int(os.environ.get("JDARKNET_SEEDS", 1)))


def normal(rng, *shape):
    return np.random.default_rng(rng.getrandbits(32)).standard_normal(shape, np.float32)


def a_map(rng, channels, least=9, most=19):
    return normal(rng, rng.randint(1, 3), rng.randint(least, most), rng.randint(least, most), channels)


def geometry(rng):
    """The size, and the stride, padding and dilation."""
    size, stride = ((rng.randint(1, high), rng.randint(1, high)) for high in (4, 3))
    return size, (stride, (rng.randint(0, 4), rng.randint(0, 4)), rng.randint(1, 2))


def with_gradients(function):
    def both(*arguments):
        y, pullback = jax.vjp(function, *arguments)
        return y, *pullback(0.5 + jnp.cos(jnp.arange(y.size, dtype=jnp.float32)).reshape(y.shape))

    return both


def convolution(rng, x, size, window, filters, groups=1):
    weights = normal(rng, *size, x.shape[3] // groups, filters)
    return with_gradients(lambda x, weights: jd.ops.conv(x, weights, *window, groups)), [x, weights]


def direct(rng, lanes):
    return convolution(rng, a_map(rng, rng.randint(2, 20)), *geometry(rng), rng.choice([3, 5, 17, 33, 70]))


def grouped(rng, lanes):
    groups = rng.randint(2, 4)
    x = a_map(rng, groups * rng.choice([1, 2, 5, 17]))
    return convolution(rng, x, *geometry(rng), groups * rng.choice([2, 3, 7, 20]), groups)


def pointwise(rng, lanes):
    x = a_map(rng, rng.choice([3, 24, 1024]), least=1, most=14)
    return convolution(rng, x, (1, 1), (1, 0, 1), rng.choice([3, 32, 100]))


def narrow(rng, lanes):
    size, (stride, padding, _) = geometry(rng)
    return convolution(
        rng, a_map(rng, rng.randint(4, 9), 16, 30), size, (stride, padding, 1), lanes // rng.choice([2, 4])
    )


def depthwise(rng, lanes):
    channels = rng.choice([1, 3, 16, 24, 35])
    size, window = rng.choice([geometry(rng), ((7, 7), (1, 3, 1))])
    return convolution(rng, a_map(rng, channels), size, window, channels, channels)


def small_groups(rng, lanes):
    depth, groups = lanes // rng.choice([2, 2, 4]), rng.choice([2, 4, 5, 9])
    size, window = rng.choice([geometry(rng), ((3, 3), (1, 1, 1))])
    return convolution(rng, a_map(rng, depth * groups), size, window, depth * groups, groups)


def narrow_depthwise(rng, lanes):
    channels, side = lanes // rng.choice([2, 4]), rng.choice([3, 5])
    x = normal(rng, 2, rng.randint(5, 20), rng.choice([8, 12, 13]), channels)
    return convolution(rng, x, (side, side), (1, side // 2, 1), channels, channels)


def winograd(rng, lanes):
    side, x = rng.choice([3, 3, 5]), a_map(rng, rng.choice([32, 41, 136]), least=16)
    return convolution(
        rng, x, (side, side), (1, (rng.randint(0, 3), rng.randint(0, 3)), 1), rng.choice([27, 32, 50, 140])
    )


def strided_winograd(rng, lanes):
    side, x = rng.choice([3, 3, 4, 5]), normal(rng, 2, rng.randint(33, 36), rng.randint(33, 36), rng.choice([96, 101]))
    return convolution(rng, x, (side, side), (2, rng.randint(0, 2), 1), rng.choice([96, 130]))


def maxpool(rng, lanes):
    size, stride = rng.choice([1, 2, 2, 3, 5, 9]), (rng.randint(1, 3), rng.randint(1, 3))
    padding, x = rng.randint(0, 2 * size - 2), a_map(rng, rng.choice([2, 4, 19, 40]), most=rng.choice([12, 70])).round()
    return with_gradients(lambda x: jd.ops.maxpool(x, size, stride, padding)), [x]


def batch_norm(rng, lanes):
    channels, activation = rng.choice([1, 3, 8, 24, 70]), rng.choice(["linear", "leaky", "mish", "logistic"])
    x = rng.choice([a_map(rng, channels, most=50), normal(rng, rng.randint(5, 40), channels)]) + 3
    function = with_gradients(lambda *arrays: jd.ops.batch_norm(*arrays, activation)[0])
    return function, [x, normal(rng, channels), normal(rng, channels)]


def bits(rng, lanes):
    groups, depth, (size, window) = rng.randint(1, 2), rng.choice([3, 16, 32, 75]), geometry(rng)
    weights, x = normal(rng, *size, depth, groups * rng.choice([1, 5, 40])).round(), a_map(rng, groups * depth).round()
    return lambda x, weights: sign_conv(x, weights, Window.of(size, *window), groups, packed=True), [x, weights]


def integer_layer(rng, size, window, depth, filters, groups=1):
    """Its range clips some inputs, and may have 0 at either end."""
    grid = Grid.over(*np.float32(rng.choice([(0, 2), (-2, 0), (-0.7, 3)])))
    levels = np.clip(50 * normal(rng, *size, depth, filters), -127, 127).round()
    return lambda x: integer_conv(x, grid, levels, Window.of(size, *window), groups)


def integers(rng, lanes):
    groups, depth = rng.choice([(1, 1), (1, 3), (1, 5), (1, 16), (1, 70), (2, 530)])
    layer = integer_layer(rng, *geometry(rng), depth, groups * rng.choice([1, 5, 40]), groups)
    return layer, [a_map(rng, groups * depth)]


def integer_winograd(rng, lanes):
    depth, stride = rng.choice([96, 101]), rng.choice([1, 1, 2])
    layer = integer_layer(rng, (3, 3), (stride, rng.randint(0, 2), 1), depth, rng.choice([96, 130]))
    return layer, [normal(rng, 2, rng.randint(33, 36), rng.randint(33, 36), depth)]


def integer_chain(rng, lanes):
    """Three layers in one kernel, of which the last pads what it reads. Their sums are scaled exactly."""
    first, last = integer_layer(rng, (1, 1), (1, 0, 1), 18, 40), integer_layer(rng, (3, 3), (1, 1, 1), 40, 3)
    return lambda x: jd.ops.maxpool(last(first(x) * 2.0**-14), 2, 2), [a_map(rng, 18, most=40)]


def chain(rng, lanes):
    """An inverted residual block, with or without its shortcut."""
    channels, wide, side, stride = (
        rng.choice([4, 8, 11]),
        rng.choice([12, 24, 35]),
        rng.choice([3, 5]),
        rng.randint(1, 2),
    )

    def block(x, expand, spatial, project, biases):
        y = jd.ops.activate(jd.ops.conv(x, expand) + biases, "leaky")
        y = jd.ops.activate(jd.ops.conv(y, spatial, stride, side // 2, groups=wide) + biases, "swish")
        return jd.ops.conv(y, project) + (x if stride == 1 else 1)

    shapes = (1, 1, channels, wide), (side, side, 1, wide), (1, 1, wide, channels), (1, 1, 1, wide)
    return block, [a_map(rng, channels, most=40), *(normal(rng, *shape) for shape in shapes)]


def any_chain(rng, lanes):
    (size, window), (last_size, last_window), pool = geometry(rng), geometry(rng), rng.randint(1, 2)

    def layers(x, first, second):
        y = jd.ops.conv(jnp.tanh(jd.ops.conv(x, first, *window)), second, *last_window)
        return jd.ops.maxpool(y, pool, pool)

    return with_gradients(layers), [a_map(rng, 3, 30, 50), normal(rng, *size, 3, 5) / 4, normal(rng, *last_size, 5, 7)]


def views(rng, lanes):
    """A slice beside an upsampled map, read by each kind of kernel."""
    start, count, other = rng.randint(0, 5), rng.choice([3, 16, 21]), rng.choice([5, 32])

    def layers(x, small, wide, pointwise):
        part = x[..., start : start + count]
        joined = jnp.concatenate([part, jd.ops.upsample(small, 2)], 3)
        pooled = jd.ops.maxpool(jd.ops.activate(jd.ops.conv(joined, wide, padding=1), "leaky"), 2, 2)
        doubled = jd.ops.maxpool(jnp.concatenate([part, x], 3), 2, 2)
        return (
            pooled.sum(3)
            + doubled.sum(3)
            + jd.ops.conv(joined, pointwise, 2).sum(3)
            + jd.ops.conv(part, wide[:, :, :count], 2, 1).sum(3)
        )

    height, width = rng.randint(6, 9), rng.randint(6, 9)
    shapes = (
        (2, 2 * height, 2 * width, 30),
        (2, height, width, other),
        (3, 3, count + other, 32),
        (1, 1, count + other, 9),
    )
    return with_gradients(layers), [normal(rng, *shape) for shape in shapes]


def normalized_views(rng, lanes):
    """Batch norm's output, which each kind of kernel computes as it reads. The bias shows up in any wrong padding."""
    channels, start = rng.choice([(37, 2), (64, 32), (150, 7)])
    narrow, activation = rng.choice([3, 8, 20]), rng.choice(["linear", "leaky", "swish"])

    def layers(x, small, scales, biases, wide, pointwise, spatial):
        y = jd.ops.batch_norm(x, scales, biases, activation)[0]
        z = jd.ops.batch_norm(small, scales[:narrow], biases[:narrow], activation)[0]
        joined = jnp.concatenate([y[..., start:], jd.ops.upsample(z, 2)], 3)
        results = (
            jd.ops.conv(y[..., start:], wide, padding=1),
            jd.ops.conv(joined, pointwise),
            jd.ops.conv(z, spatial, padding=1, groups=narrow),
            jd.ops.maxpool(jnp.concatenate([y, x], 3), pool, 2),
        )
        return jnp.concatenate([result.ravel() for result in results])

    height, width, pool = rng.randint(8, 10), rng.randint(8, 10), rng.randint(2, 3)
    maps = (2, 2 * height, 2 * width, channels), (2, height, width, narrow)
    weights = (3, 3, channels - start, 32), (1, 1, channels - start + narrow, 9), (3, 3, 1, narrow)
    return with_gradients(layers), [normal(rng, *shape) for shape in (*maps, [channels], [channels], *weights)]


def shortcut(rng, lanes):
    """Elementwise work on a map that is read twice, and so can be no kernel's tail."""
    channels = rng.choice([17, 32])

    def layers(x, weights, gains):
        y = jd.ops.conv(x, weights)
        return jd.ops.activate(y * gains + x, "leaky") * jd.ops.maxpool(y, 1, 1)

    shapes = (2, rng.randint(32, 35), 32, channels), (1, 1, channels, channels), (1, 1, 1, channels)
    return with_gradients(layers), [normal(rng, *shape) for shape in shapes]


def sums(rng, lanes):
    x, axes = a_map(rng, rng.choice([2, 3, 24, 70]), most=rng.choice([12, 120])), [(1, 2), (0, 1, 2), (0, 1, 2, 3)]
    return lambda x: [x.sum(each) for each in axes], [x + 1]


def random_bits(rng, lanes):
    shape = rng.choice([(3,), (5, 7), (3, 11000)])
    return lambda key: jax.random.bits(key, shape) >> 8, [np.uint32([rng.getrandbits(32), rng.getrandbits(32)])]


def painting(rng, lanes, dtype=np.float32):
    """Tiles that overlap, leave gaps and reach past the edges, of turned sources that end with the array."""
    channels, size, count = rng.randint(1, 4), (rng.randint(1, 9), rng.choice([1, 7, 16, 37])), rng.randint(1, 4)
    draws = np.random.default_rng(rng.getrandbits(32))
    extent = draws.integers(1, 12, (2, count, 2))
    ends = extent.prod(2).cumsum().reshape(2, count)
    pixels = draws.integers(0, 256, (ends.max() + SLACK, channels), np.uint8)
    parts = np.dstack([draws.integers(-3, 4, (2, count, 2)), draws.integers(0, 45, (2, count, 2))])
    to_source = draws.integers(-8, 9, (2, count, 2, 3)) / np.array([16, 16, 1])  # exact, so edges fall alike
    tiles = Tiles(
        ends - extent.prod(2), extent, parts, to_source, *(draws.random((2, count, n)) for n in (channels, 1))
    )

    def finish(colours, terms):
        return [colour * terms[0] for colour in colours[::-1]]

    return lambda pixels, *tables: paint(pixels, tables, size, finish, dtype), [pixels, *tiles.tables()]


def painting_bytes(rng, lanes):
    function, (pixels, places, floats) = painting(rng, lanes, np.uint8)
    floats[..., -1] = 2
    return function, [pixels, places, floats]


# With a kind of kernel that each is there to exercise.
DRAWS = {
    direct: "DirectGradient",
    grouped: "Transposition",
    pointwise: "Chain",
    narrow: "Narrow",
    depthwise: "Depthwise",
    small_groups: "DepthwiseGradient",
    narrow_depthwise: "DepthwiseGradient",
    winograd: "WinogradGradient",
    strided_winograd: "WinogradGradient",
    maxpool: "Unpool",
    batch_norm: "Sweep",
    bits: "Xnor",
    integers: "IntegerDirect",
    integer_winograd: "IntegerWinograd",
    integer_chain: "IntegerDirect",
    chain: "Depthwise",
    any_chain: "Maxpool",
    views: "Unpool",
    normalized_views: "WinogradGradient",
    shortcut: "Sweep",
    sums: "Sweep",
    random_bits: "Threefry",
    painting: "Painting",
    painting_bytes: "Painting",
}
EXACT = (bits, random_bits, integers, integer_winograd, integer_chain)
each_draw = pytest.mark.parametrize("draw", DRAWS, ids=lambda draw: draw.__name__)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("lanes", [4, 8, 16])
@each_draw
def test_kernels_match_the_plain_operations(draw, lanes, seed):
    rng = random.Random(100 * seed + lanes)
    function, arguments = draw(rng, lanes)
    tolerance = 0 if draw in EXACT else 2e-5
    assert DRAWS[draw] in check(function, arguments, host_with(lanes, rng.choice([1 << 12, 1 << 15])), tolerance)


def dot_of_bytes(packing, inputs, weights, total):
    """VPDPBUSD or SDOT, as the makers' manuals define them."""
    for shift in 24, 16, 8, 0:
        byte = inputs << shift >> 24
        total += (byte if packing.has_signed_inputs else byte & 255) * (weights << shift >> 24)
    return total


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("is_signed", [False, True])
@pytest.mark.parametrize("draw", [integers, integer_chain])
def test_bytes_on_any_processor(draw, is_signed, seed, monkeypatch):
    monkeypatch.setattr(Packing, "densest", lambda host: Packing(host, 4))
    monkeypatch.setattr(Packing, "has_signed_inputs", property(lambda packing: is_signed or packing.parts == 2))
    monkeypatch.setattr(Packing, "dot", dot_of_bytes)
    lanes = 4 if is_signed else 16
    assert "IntegerDirect" in check(*draw(random.Random(seed), lanes), host_with(lanes), tolerance=0)


@pytest.mark.parametrize("low", [0, -255])
@pytest.mark.parametrize("depth", [64, 1840, 1848])
def test_integer_sums_are_exact_at_their_extremes(depth, low):
    """Each 6×6 block is the worst input for one of Winograd's points. The deepest layer is past what it can sum."""
    signs = np.sign(transforms(Axis(0, 0, taps=3), 4, True).inputs)
    worst = np.einsum("ai,bj->aibj", *[np.pad(signs, [(0, 0), (0, 2)], constant_values=1)] * 2).reshape(48, 48)
    plane = np.where(np.pad(worst, [(0, 6), (0, 6)], constant_values=1) > 0, 255, 0) + low
    x, levels = np.float32(np.tile(plane[None, ..., None], depth)), np.full((3, 3, depth, 16), 127, np.float32)
    levels[..., 1::2] *= -1
    grid = Grid.over(np.float32(low), np.float32(low + 255))
    (y,), _ = rewritten(lambda x: integer_conv(x, grid, levels, Window((3, 3)), 1), [x], host_with(8, 1 << 17))
    sums = np.lib.stride_tricks.sliding_window_view(plane, (3, 3)).sum((2, 3)) * depth
    np.testing.assert_array_equal(y[0], np.float32(sums[..., None] * np.int64(levels[0, 0, 0])))


def test_painting_stays_in_its_arrays_whatever_the_tiles_say():
    function, (pixels, places, floats) = painting(random.Random(0), 8)
    wild = np.random.default_rng(0).integers(-(1 << 31), 1 << 31, places.shape, np.int32)
    wild[..., 3:] = -9, -9, 1 << 30, 1 << 30
    for position in np.nan, np.inf, -1e30, 1e9:
        floats[..., :6] = position
        (y,), _ = rewritten(function, [pixels, wild, floats], host_with(8))
        assert np.isfinite(y).all()


def test_the_output_of_batch_norm_is_not_stored_for_kernels():
    _, used = rewritten(*normalized_views(random.Random(1), 8), host_with(8))
    sources = {type(kernel).__name__: kernel.source for kernel in used[::-1] if hasattr(kernel, "source")}
    computing = {name for name, source in sources.items() if any(piece.is_computed for piece in source.pieces)}
    assert computing == {"Chain", "Winograd", "Unpool", "DirectGradient", "DepthwiseGradient", "WinogradGradient"}


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("draw", [direct, narrow, depthwise, winograd, maxpool, batch_norm, chain])
def test_what_is_not_finite_stays_so(draw, value):
    """Winograd's transforms turn an infinity into NaN, and spread it over a tile."""
    function, (x, *others) = draw(random.Random(1), 8)
    x.reshape(-1)[x.size // 3 :: x.size // 7] = value
    (actual, *_), _ = rewritten(function, [x, *others], host_with(8))
    with jd.ops.lowering_for("plain"):
        expected = np.asarray(jax.tree.leaves(jax.jit(function)(x, *others))[0])
    assert not np.isfinite(actual[~np.isfinite(expected)]).any()
    assert draw is maxpool or not np.isfinite(expected).all()
    if draw in (direct, depthwise, maxpool):
        np.testing.assert_allclose(actual, expected, atol=1e-4)


ARM = Host("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon", lanes=4, registers=32, cache=1 << 18)
X86 = Host("x86_64-unknown-linux-gnu", "x86-64", "", lanes=16, registers=32, cache=1 << 18)


def is_for_arm(source):
    return int.from_bytes(compiler.machine_code(source, ARM)[18:20], "little") == 183  # ELF's e_machine


@each_draw
def test_kernels_compile_for_aarch64(draw):
    def compile_only(kernel, *operands, after=()):
        program = written(kernel, len(operands))
        assert is_for_arm(f"{program.source}\n{calls.handler(program, len(operands), kernel.results(), 1 << 21)}")
        return [np.zeros(result.shape, result.dtype) for result in kernel.results()]

    assert rewritten(*draw(random.Random(0), 4), ARM, compile_only)[1]


@pytest.mark.parametrize(
    ("host", "instruction"),
    [
        (X86._replace(features="+avx2,+fma", lanes=8, registers=16), "vpmaddwd"),
        (X86._replace(features="+avx2,+fma,+avxvnni", lanes=8, registers=16), "vpdpbusd"),
        (X86._replace(features="+avx512vl,+avx512bw"), "vpmaddwd"),
        (X86._replace(features="+avx512vl,+avx512bw,+avx512vnni"), "vpdpbusd"),
        (ARM._replace(features="+neon,+dotprod"), "sdot"),
    ],
)
def test_integer_kernels_use_the_processors_instruction(host, instruction):
    listings = []

    def compile_only(kernel, *operands, after=()):
        module = llvm.parse_assembly(written(kernel, len(operands)).source)
        listings.append(compiler._machine(host).emit_assembly(module))
        return [np.zeros(result.shape, result.dtype) for result in kernel.results()]

    rng = random.Random(0)
    rewritten(integer_layer(rng, (1, 1), (1, 0, 1), 64, 32), [a_map(rng, 64)], host, compile_only)
    assert instruction in listings[-1]


def test_threads_compile_for_aarch64():
    assert is_for_arm(Team(ARM, 8).source())
