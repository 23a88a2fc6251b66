"""From LLVM IR to machine code in this process."""

import functools
import threading
from collections.abc import Sequence

import llvmlite.binding as llvm

from jdarknet.kernels.host import Host

_lock = threading.Lock()


def _target(triple: str) -> llvm.Target:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple)


@functools.cache
def _machine(host: Host) -> llvm.TargetMachine:
    return _target(host.triple).create_target_machine(host.cpu, host.features, opt=2, jit=True)


def machine_code(source: str, host: Host) -> bytes:
    """An object file. The loops are already as they should be, so LLVM's work is mostly to allocate registers."""
    with _lock:
        machine, module = _machine(host), llvm.parse_assembly(source)
        module.triple, module.data_layout = host.triple, str(machine.target_data)
        module.verify()
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_loop_rotate_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2)))
        return machine.emit_object(module)


@functools.cache
def _linker() -> llvm.ExecutionEngine:
    machine = _target(llvm.get_process_triple()).create_target_machine(jit=True)
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


def load(code: bytes, names: Sequence[str]) -> list[int]:
    """Links an object file with those loaded before, and gives the addresses of its symbols."""
    with _lock:
        _linker().add_object_file(llvm.ObjectFileRef.from_data(code))
        _linker().finalize_object()
        return [_linker().get_function_address(name) for name in names]


def define(name: str, address: int) -> None:
    """Gives a symbol to the code that is loaded later."""
    llvm.add_symbol(name, address)
