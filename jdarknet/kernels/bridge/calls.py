"""Calling kernels from XLA programs, through `jax.ffi`."""

import ctypes
import dataclasses
import functools
import hashlib
import threading
from collections.abc import Sequence

import jax
from jax import lax

from jdarknet.kernels.bridge import abi, compiler, pages
from jdarknet.kernels.bridge.cache import cached_code
from jdarknet.kernels.bridge.threads import LAUNCH, Job, Team
from jdarknet.kernels.host import Host, cores, this_host
from jdarknet.kernels.kernel import Kernel, Program, Stage, written
from jdarknet.kernels.language.scalars import Pointer, Value, call, function, integer, on_stack, symbol, when

_MOST_THREADS = 64
_LEAST_SCRATCH = 1 << 21  # words for each thread. Pages that no kernel touches cost nothing
_lock = threading.Lock()


def run(kernel: Kernel, *operands: jax.Array, after: Sequence[jax.Array] = ()) -> Sequence[jax.Array]:
    """Calls a kernel in a program that is being traced for this process's CPU, once the arrays `after` are ready."""
    with _lock:
        name = _registered(kernel, len(operands))
    pages.has_compiled.value = 1
    return varying_alike(jax.ffi.ffi_call(name, list(kernel.results()))(*operands, *after), operands)


def varying_alike(arrays: Sequence[jax.Array], others: Sequence[jax.Array] = ()) -> list[jax.Array]:
    """Inside `shard_map`, marks all the arrays as varying along each axis that any of them, or of the others, does."""
    axes = [jax.typeof(array).mat.varying for array in (*arrays, *others)]
    missing = [tuple(frozenset().union(*axes) - own) for own in axes]
    return [lax.pcast(array, names, to="varying") if names else array for array, names in zip(arrays, missing)]


@dataclasses.dataclass(frozen=True)
class _Nothing(Kernel):
    def results(self) -> Sequence[jax.ShapeDtypeStruct]:
        return []

    def stages(self) -> Sequence[Stage]:
        return []


@functools.cache
def usable_host() -> Host | None:
    """This processor, if there are kernels for it and XLA accepts them."""
    if (host := this_host()) is None:
        return None
    jax.devices("cpu")  # until the backend exists, JAX only queues what is registered
    try:
        with _lock:
            _registered(_Nothing(host), 0)
    except jax.errors.JaxRuntimeError:
        return None
    return host


@functools.cache
def _registered(kernel: Kernel, operands: int) -> str:
    """The name comes from the code, so that a program in JAX's compilation cache finds the kernel that it means."""
    program = written(kernel, operands)
    size = max(_LEAST_SCRATCH, 1 << program.scratch_size.bit_length())
    source = "\n".join([program.source, handler(program, operands, kernel.results(), size)])
    name = f"jdarknet_{type(kernel).__name__}_{hashlib.sha256(source.encode()).hexdigest()[:24]}"
    _reserve(size)
    _register(name, source.replace("@NAME", f"@{name}"), kernel.host)
    return name


_names: set[str] = set()


def _register(name: str, source: str, host: Host) -> None:
    if name not in _names:  # descriptions that differ can come to the same code
        (address,) = compiler.load(cached_code(source, host), [name])
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(ctypes.c_void_p(address)), platform="cpu")
        _names.add(name)


@functools.cache
def _team() -> Team:
    host = this_host()
    assert host
    team = Team(host, min(cores(), _MOST_THREADS))
    compiler.load(cached_code(team.source(), host), [])
    return team


@functools.cache
def _reserve(size: int) -> None:
    """Defines the scratch memory of this size for each thread. Like the code, it is never freed."""
    allocate = ctypes.CDLL(None).valloc
    allocate.argtypes, allocate.restype = [ctypes.c_size_t], ctypes.c_void_p
    if not (address := allocate(4 * size * _team().workers)):
        raise MemoryError("no room for the kernels' scratch memory")
    compiler.define(f"jdarknet_scratch_{size}", address)


def handler(program: Program, operands: int, results: Sequence[jax.ShapeDtypeStruct], scratch_size: int) -> str:
    """The function @NAME, which XLA calls: first to ask for its version, and then to run it."""
    scratch = f"jdarknet_scratch_{scratch_size}"
    module = [LAUNCH, pages.DECLARATIONS, f"@{scratch} = external global float"]
    with function(module, "NAME", "ptr", result="ptr") as (frame,):
        extension = _field(frame, "XLA_FFI_CallFrame.extension_start")
        is_call = extension.address().equals(0)
        with when(~is_call):
            metadata = _field(extension, "XLA_FFI_Metadata_Extension.metadata")
            answers = zip(("api_version.major_version", "api_version.minor_version", "traits"), (*abi.VERSION, 0))
            for field, value in answers:
                metadata.byte(abi.OFFSETS[f"XLA_FFI_Metadata.{field}"]).store(Value("i32", str(value)))
        with when(is_call):
            lists = [("args.args", operands), ("rets.rets", len(results))]
            places = [_field(frame, f"XLA_FFI_CallFrame.{field}").byte(8 * i) for field, n in lists for i in range(n)]
            arrays = on_stack(f"[{len(places)} x ptr]")
            for index, place in enumerate(places):
                arrays.byte(8 * index).store(_field(place.load_pointer(), "XLA_FFI_Buffer.data"))
            pages.release_after_compiling()
            for index, result in enumerate(results, operands):
                pages.ask_for_huge_pages(arrays.byte(8 * index).load_pointer(), result.size * result.dtype.itemsize)
            for number, stage in enumerate(program.stages):
                backwards, size = integer(int(stage.backwards)), integer(scratch_size)
                job = Job(symbol(f"NAME{number}"), arrays, backwards, symbol(scratch), size)
                call(symbol("jdarknet_launch"), frame, stage.tasks, *job)
    return "\n".join(module)


def _field(structure: Pointer, name: str) -> Pointer:
    return structure.byte(abi.OFFSETS[name]).load_pointer()
