"""Running kernels outside XLA, for any host that this one can stand in for, where a stray access is fatal."""

import ctypes
import itertools
import mmap
import random
from unittest import mock

import jax
import numpy as np

import jdarknet as jd
from jdarknet.kernels.bridge import calls, compiler
from jdarknet.kernels.graphs.jaxprs import Graph
from jdarknet.kernels.host import this_host
from jdarknet.kernels.kernel import written
from jdarknet.ops.rewriting import Rewriting

STAGE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
_names = (f"guarded{number}_" for number in itertools.count())


def host_with(lanes, cache=1 << 12):
    """The small cache gives small maps the many bands and blocks that large ones have."""
    host = this_host()
    features = host.features if lanes == 16 else host.features.replace("+avx512", "-avx512")
    return host._replace(lanes=lanes, registers=16 if lanes == 8 else 32, cache=cache, features=features)


def against_a_guard(size, at_end):
    """Bytes whose words all read as NaN, next to a page that cannot be touched."""
    page = mmap.PAGESIZE
    inner = -(-size // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    memory[:] = 0xFF
    for offset in 0, page + inner:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + offset), ctypes.c_size_t(page), 0) == 0
    start = page + inner - size if at_end else page
    return memory[start : start + size]


def _once(kernel, program, functions, operands, at_end):
    """First with one worker in order, and then with three that take short runs of tasks in any order."""
    arrays = [against_a_guard(each.size * each.dtype.itemsize, at_end) for each in (*operands, *kernel.results())]
    for array, operand in zip(arrays, operands):
        array[:] = operand.view(np.uint8).ravel()
    pointers, rng = np.array([array.ctypes.data for array in arrays]), random.Random(0)
    scratches = [against_a_guard(4 * program.scratch_size, at_end) for _ in range(3)]
    for stage, function in zip(program.stages, functions):
        runs, previous = [range(start, min(start + 3, stage.tasks)) for start in range(0, stage.tasks, 3)], [-1] * 3
        for run in runs if at_end else rng.sample(runs, len(runs)):
            worker = 0 if at_end else rng.randrange(3)
            for task in run if at_end or rng.random() < 0.5 else reversed(run):
                function(pointers.ctypes.data, task, previous[worker], scratches[worker].ctypes.data)
                previous[worker] = task
    for array, operand in zip(arrays, operands):
        assert (array == operand.view(np.uint8).ravel()).all(), "an operand was written to"
    is_clean = all(np.isfinite(operand).all() for operand in operands)
    for array, like in zip(arrays[len(operands) :], kernel.results()):
        has_gap = like.dtype == np.float32 and (array.view(np.int32) == -1).any()
        assert not (is_clean and has_gap), "a result has a gap"
    results = zip(arrays[len(operands) :], kernel.results())
    return [array.view(like.dtype).reshape(like.shape).copy() for array, like in results]


def run_guarded(kernel, *operands, after=()):
    program, name = written(kernel, len(operands)), next(_names)
    code = compiler.machine_code(program.source.replace("@NAME", f"@{name}"), kernel.host)
    functions = list(map(STAGE, compiler.load(code, [f"{name}{number}" for number in range(len(program.stages))])))
    operands = [np.ascontiguousarray(operand) for operand in operands]
    first, second = (_once(kernel, program, functions, operands, at_end) for at_end in (True, False))
    for a, b in zip(first, second):
        np.testing.assert_array_equal(a, b, "the result depends on who does which task")
    return first


def rewritten(function, arguments, host, run=run_guarded):
    """The function's results, and all the kernels and links that gave them."""
    used = []

    def recorded(kernel, *operands, **options):
        used.extend([kernel, *getattr(kernel, "links", ())])
        return run(kernel, *operands, **options)

    with mock.patch.object(calls, "run", recorded):
        results = Rewriting(Graph.of(jax.make_jaxpr(function)(*arguments)), host).run(arguments)
    return results, used


def check(function, arguments, host, tolerance=2e-5):
    """Compares with the plain operations. Returns the names of the kinds of kernel and link that ran."""
    actual, used = rewritten(function, arguments, host)
    with jd.ops.lowering_for("plain"):
        expected = jax.tree.leaves(jax.jit(function)(*arguments))
    for ours, plain in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, plain, rtol=0, atol=tolerance * np.abs(plain).max())
    return [type(each).__name__ for each in used]
