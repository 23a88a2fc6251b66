import concurrent.futures
import os
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest

import jdarknet as jd
from jdarknet.kernels.bridge import abi
from jdarknet.kernels.host import _quotas


def python(source, *arguments, **variables):
    command, environment = [sys.executable, "-c", source, *map(str, arguments)], os.environ | variables
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout.split()


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler, to read jaxlib's header")
def test_offsets_are_those_of_the_header(tmp_path):
    claims = [f"offsetof({name.replace('.', ', ', 1)}) == {offset}" for name, offset in abi.OFFSETS.items()]
    claims += [f"XLA_FFI_ThreadPool_Schedule_Args_STRUCT_SIZE == {abi.SCHEDULE_ARGS_SIZE}"]
    claims += ["XLA_FFI_API_MAJOR == {} && XLA_FFI_API_MINOR >= {}".format(*abi.VERSION)]
    lines = ['#include "xla/ffi/api/c_api.h"', *(f'_Static_assert({claim}, "{claim}");' for claim in claims)]
    (tmp_path / "claims.c").write_text("\n".join(lines))
    command = ["cc", "-fsyntax-only", "-I", jax.ffi.include_dir(), tmp_path / "claims.c"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


CONVOLVE = """
import jax, numpy as np, jdarknet as jd
x, weights = np.ones((1, 3, 3, 2), np.float32), np.ones((3, 3, 2, 1), np.float32)
print(jd.ops.conv(x, weights).item(), "custom_call" in jax.jit(jd.ops.conv).lower(x, weights).as_text())
"""


@pytest.mark.parametrize(
    ("change", "has_kernels"),
    [
        ("", True),
        ("from jdarknet.kernels.bridge import abi; abi.VERSION = 99, 0", False),
        ("import jax, platform; platform.system = lambda: 'Plan 9'", False),
    ],
    ids=["known", "another interface", "another system"],
)
def test_what_the_bridge_does_not_know_gets_the_plain_operation(change, has_kernels):
    assert python(change + CONVOLVE) == ["18.0", str(has_kernels)]


TRAIN = """
import hashlib, os, sys, time
cores, threads = map(int, sys.argv[1:3])
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
import jax, numpy as np, jdarknet as jd
from jdarknet.kernels.bridge import calls
from jdarknet.layers import Avgpool, Connected, Convolutional, Maxpool, Softmax
calls.cores = lambda: threads
block = dict(size=3, pad=True, batch_normalize=True, activation="leaky", filters=32)
layers = [Convolutional(**block), Maxpool(stride=2), Convolutional(**block), Convolutional(**block, groups=32)]
layers += [Convolutional(filters=24, activation="leaky"), *[Avgpool()] * (sys.argv[3] == "mean"), Connected(output=32)]
net = jd.Network(jd.Settings(width=48, height=48, channels=3, batch=16), [*layers, Softmax()])
run, x = jd.start_training(net, *jd.init(net, jax.random.key(0))), np.random.default_rng(0).random((16, 48, 48, 3), "f")
for _ in range(10):
    run, _ = jd.train_step(net, run, x, np.eye(32, dtype="f")[:16])
print(hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in jax.tree.leaves(run))).hexdigest())
time.sleep(0.2)
before = time.process_time()
time.sleep(0.5)
print(time.process_time() - before)
"""


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs to limit its own cores")
@pytest.mark.parametrize("ending", ["mean", "flat"])
def test_results_do_not_depend_on_the_cores_and_idle_threads_rest(ending):
    """The last has more helpers than processors to run them, as a busy machine does."""
    runs = [python(TRAIN, cores, threads, ending) for cores, threads in [(1, 1), (2, 2), (2, 7)]]
    assert len({digest for digest, _ in runs}) == 1
    assert max(float(idle) for _, idle in runs) < 0.1  # a spinning thread would use 0.5


def test_many_threads_at_once():
    rng = np.random.default_rng(0)
    maps, weights = (
        rng.standard_normal((12, 1, 40, 40, 32), np.float32),
        rng.standard_normal((3, 3, 32, 32), np.float32),
    )
    function = jax.jit(lambda x: jd.ops.maxpool(jd.ops.conv(x, weights, padding=1), 3, 2))
    expected = [np.asarray(function(x)) for x in maps]
    with concurrent.futures.ThreadPoolExecutor(12) as pool:
        agree = pool.map(lambda i: np.array_equal(function(maps[i % 12]), expected[i % 12]), range(1200))
    assert all(agree)


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, [2]),
        ("0::/", {"cpu.max": "max 100000"}, []),
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "400000 100000"}, [4, 1]),
        (
            "3:cpu,cpuacct:/x\n1:memory:/",
            {"cpu,cpuacct/cpu.cfs_quota_us": 3000, "cpu,cpuacct/cpu.cfs_period_us": 1000},
            [3],
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, []),
    ],
)
def test_quotas(tmp_path, membership, files, quotas):
    for name, text in {"proc/self/cgroup": membership, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert _quotas(tmp_path) == quotas


def test_a_cached_program_finds_its_kernels(tmp_path):
    variables = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    first, entries = python(CONVOLVE, **variables), sorted(tmp_path.iterdir())
    assert python("import warnings; warnings.simplefilter('error')" + CONVOLVE, **variables) == first
    assert entries
    assert sorted(tmp_path.iterdir()) == entries


def test_kept_machine_code_is_used_only_if_it_is_whole(tmp_path):
    keep = "import pathlib, sys; from jdarknet.kernels.bridge import cache; cache.keep_in(pathlib.Path(sys.argv[1]))"
    assert python(keep + CONVOLVE, tmp_path) == ["18.0", "True"]
    entries = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert python(keep + "; cache.machine_code = None" + CONVOLVE, tmp_path) == ["18.0", "True"]
    for index, (path, content) in enumerate(entries.items()):
        path.write_bytes(content[:200] if index % 2 else content[:200] + bytes(len(content) - 200))
    assert python(keep + CONVOLVE, tmp_path) == ["18.0", "True"]
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == entries


FREE = """
import sys, numpy as np, psutil, jdarknet as jd
if sys.argv[1] == "keep":
    jd.keep_freed_memory()
net = jd.Network(jd.Settings(width=8, height=8, channels=3), [jd.layers.Convolutional(filters=4)])
import jax
jd.predictor(net, *jd.init(net, jax.random.key(0)))(np.zeros((1, 8, 8, 3), "f"))
before = psutil.Process().memory_info().rss
np.ones(1 << 25).sum()
print((psutil.Process().memory_info().rss - before) >> 20)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs glibc")
def test_malloc_changes_only_when_asked():
    assert int(python(FREE, "leave")[0]) < 50 < 200 < int(python(FREE, "keep")[0])


GAPS = """
import numpy as np, psutil, jdarknet as jd
convolve = lambda side: jd.ops.conv(np.ones((1, side, side, 2), "f"), np.ones((3, 3, 2, 1), "f")).block_until_ready()
convolve(3)
pins = [np.ones(1 << 13) for _ in range(4000)][::100]  # 250 MB of gaps, such as a compiler leaves
for side in 3, 4:
    before = psutil.Process().memory_info().rss
    convolve(side)
    print((before - psutil.Process().memory_info().rss) >> 20)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs glibc")
def test_free_memory_is_released_only_after_a_compilation():
    known_shape, new_shape = map(int, python(GAPS))
    assert known_shape < 20
    assert new_shape > 200
