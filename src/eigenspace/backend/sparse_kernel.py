"""Products of a sparse matrix with a few vectors, compiled with llvmlite (the extra `fast`).

SciPy loops over the vectors for each stored entry. Here they are the lanes of SIMD values.
The operations and their order are SciPy's, so the results have the same bits.
"""

import ctypes
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import binding, ir
from scipy.sparse import csr_array

_INTEGER, _DOUBLE, _POINTER = ir.IntType(64), ir.DoubleType(), ir.PointerType()
_FLOATS = {"f": ir.FloatType(), "d": _DOUBLE}
_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * 5)


@functools.cache
def kernel(by_rows: bool, values: np.dtype, index_bytes: int, width: int) -> Callable[..., None]:
    """f(n, indptr, indices, data, V, out), for a CSR matrix of n rows or a CSC one of n columns.

    It adds the product to `out`. V and `out` are float64, in C order and `width` columns wide,
    which is 4 or a multiple of 8.
    """
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [_INTEGER, *[_POINTER] * 5]), "f")
    n, indptr, indices, data, vectors, out = function.args
    lanes = min(width, 8)
    code, simd = ir.IRBuilder(function.append_basic_block()), ir.VectorType(_DOUBLE, lanes)
    stored = _FLOATS.get(values.char) or ir.IntType(8 * values.itemsize)
    widen = {"f": code.fpext, "i": code.sitofp}.get(values.kind, code.uitofp)
    flags = ["contract"] if _scipy_fuses() else []

    def item(array: Any, i: Any, kind: Any) -> Any:
        return code.load(code.gep(array, [i], source_etype=kind), typ=kind, align=1)

    def index(array: Any, i: Any) -> Any:
        return code.sext(item(array, i, ir.IntType(8 * index_bytes)), _INTEGER)

    def row(matrix: Any, i: Any) -> list[Any]:
        """The addresses of the SIMD values that make up a row."""
        start = code.gep(matrix, [code.mul(i, _INTEGER(width))], source_etype=_DOUBLE)
        return [
            code.gep(start, [_INTEGER(j)], source_etype=_DOUBLE) for j in range(0, width, lanes)
        ]

    def load(addresses: list[Any]) -> list[Any]:
        return [code.load(address, typ=simd, align=8) for address in addresses]

    def store(addresses: list[Any], parts: list[Any]) -> None:
        for address, part in zip(addresses, parts, strict=True):
            code.store(part, address, align=8)

    def add_multiple(addresses: list[Any], entry: Any, parts: list[Any]) -> None:
        x = code.insert_element(simd(None), widen(item(data, entry, stored), _DOUBLE), _INTEGER(0))
        x = code.shuffle_vector(x, x, ir.VectorType(ir.IntType(32), lanes)(None))
        for address, part in zip(addresses, parts, strict=True):
            term = code.fmul(x, part, flags=flags)
            store([address], [code.fadd(*load([address]), term, flags=flags)])

    total = [code.alloca(simd) for _ in range(width // lanes)]
    with _loop(code, _INTEGER(0), n) as i:
        entries = index(indptr, i), index(indptr, code.add(i, _INTEGER(1)))
        if by_rows:  # out[i] += Σ x V[j]
            store(total, load(row(out, i)))
            with _loop(code, *entries) as entry:
                add_multiple(total, entry, load(row(vectors, index(indices, entry))))
            store(row(out, i), load(total))
        else:  # out[j] += x V[i]
            parts = load(row(vectors, i))
            with _loop(code, *entries) as entry:
                add_multiple(row(out, index(indices, entry)), entry, parts)
    code.ret_void()
    return _compiled(module)


@contextmanager
def _loop(code: Any, start: Any, stop: Any) -> Iterator[Any]:
    """Emit `for i in range(start, stop)` around the body."""
    before, (test, body, end) = code.block, (code.append_basic_block() for _ in range(3))
    code.branch(test)
    code.position_at_end(test)
    i = code.phi(_INTEGER)
    i.add_incoming(start, before)
    code.cbranch(code.icmp_signed("<", i, stop), body, end)
    code.position_at_end(body)
    yield i
    i.add_incoming(code.add(i, _INTEGER(1)), code.block)
    code.branch(test)
    code.position_at_end(end)


def _compiled(module: Any) -> Callable[..., None]:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), jit=True
    )
    parsed = binding.parse_assembly(str(module))
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()  # keeps the sum of a row in registers
    passes.add_loop_rotate_pass()
    passes.run(parsed, binding.create_pass_builder(machine, binding.PipelineTuningOptions()))
    engine = binding.create_mcjit_compiler(parsed, machine)
    function: Any = _SIGNATURE(engine.get_function_address("f"))  # ctypes releases the GIL
    function.engine = engine  # it owns the code
    return function


def _scipy_fuses() -> bool:
    """Whether SciPy's build rounds a multiply-add once, as those for Arm do."""
    x = 1 + 2.0**-30
    return bool((csr_array([[1, x]]) @ np.repeat([[-x * x], [x]], 8, axis=1)).any())
