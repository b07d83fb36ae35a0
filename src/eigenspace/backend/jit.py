"""Just enough of llvmlite to write a loop over arrays in Python, with explicit SIMD values.

Numba does not vectorize the loops of `simd.py` unaided, and takes several times as long to load.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding, ir

_INDEX, _INT32, _POINTER = ir.IntType(64), ir.IntType(32), ir.PointerType()
_FLOATS = {"f": ir.FloatType(), "d": ir.DoubleType()}


def has_wide_registers() -> bool:
    """Whether the processor has AVX-512, with 32 registers of 64 bytes."""
    return bool(binding.get_host_cpu_features().get("avx512f"))


class Index(NamedTuple):
    """An integer in the compiled code. Its operators emit instructions."""

    code: Any
    value: Any

    def __add__(self, other: "Index | int") -> "Index":  # type: ignore[override]
        return Index(self.code, self.code.add(self.value, _operand(other)))

    def __mul__(self, other: "Index | int") -> "Index":  # type: ignore[override]
        return Index(self.code, self.code.mul(self.value, _operand(other)))

    def __and__(self, mask: int) -> "Index":
        return Index(self.code, self.code.and_(self.value, _operand(mask)))

    def at_most(self, limit: "Index") -> "Index":
        is_less = self.code.icmp_signed("<", self.value, limit.value)
        return Index(self.code, self.code.select(is_less, self.value, limit.value))


def _operand(index: Index | int) -> Any:
    return _INDEX(index) if isinstance(index, int) else index.value


class Memory(NamedTuple):
    """A flat array in the compiled code. No index is checked."""

    code: Any
    start: Any
    dtype: np.dtype

    @property
    def element(self) -> Any:
        return _FLOATS.get(self.dtype.char) or ir.IntType(8 * self.dtype.itemsize)

    def offset(self, index: Index | int) -> "Memory":
        start = self.code.gep(self.start, [_operand(index)], source_etype=self.element)
        return self._replace(start=start)

    def integer(self, index: Index) -> Index:
        return Index(self.code, self.code.sext(self._load(index, self.element), _INDEX))

    def broadcast(self, index: Index, simd: Any) -> Any:
        """An element, converted to floating point, in every lane."""
        code = self.code
        convert = {"f": code.fpext, "i": code.sitofp}.get(self.dtype.kind, code.uitofp)
        value = convert(self._load(index, self.element), simd.element)
        first = code.insert_element(simd(None), value, _INDEX(0))
        return code.shuffle_vector(first, first, ir.VectorType(_INT32, simd.count)(None))

    def load(self, simd: Any, count: int) -> list[Any]:
        """The first `count` SIMD values."""
        return [self._load(i * simd.count, simd) for i in range(count)]

    def store(self, values: list[Any]) -> None:
        for i, value in enumerate(values):
            self.code.store(value, self.offset(i * value.type.count).start, align=1)

    def prefetch(self, index: Index) -> None:
        """Start to read an element into the cache. An index out of bounds is harmless."""
        signature = ir.FunctionType(ir.VoidType(), [_POINTER, _INT32, _INT32, _INT32])
        function = self.code.module.declare_intrinsic("llvm.prefetch.p0", fnty=signature)
        self.code.call(function, [self.offset(index).start, *map(_INT32, (0, 3, 1))])

    def _load(self, index: Index | int, kind: Any) -> Any:
        return self.code.load(self.offset(index).start, typ=kind, align=1)


class Function:
    """A function under construction, of some integers and then arrays of the given types."""

    def __init__(self, n_integers: int, *dtypes: np.dtype, fused: bool = True):
        kinds = [_INDEX] * n_integers + [_POINTER] * len(dtypes)
        function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), kinds), "main")
        self._code = code = ir.IRBuilder(function.append_basic_block())
        self._flags = ["contract"] * fused
        self.integers = [Index(code, value) for value in function.args[:n_integers]]
        starts = function.args[n_integers:]
        self.arrays = [Memory(code, *pair) for pair in zip(starts, dtypes, strict=True)]

    @staticmethod
    def simd(dtype: np.dtype, lanes: int) -> Any:
        """The type of a SIMD value. LLVM splits one that is wider than the registers."""
        return ir.VectorType(_FLOATS[dtype.char], lanes)

    def registers(self, dtype: np.dtype, length: int) -> Memory:
        """A local array, which stays in registers if all its indices are constants."""
        with self._code.goto_entry_block():
            self._code.position_at_start(self._code.block)
            start = self._code.alloca(ir.ArrayType(_FLOATS[dtype.char], length))
        start.type = _POINTER
        return Memory(self._code, start, dtype)

    def add_products(self, totals: list[Any], factor: Any, values: list[Any]) -> list[Any]:
        """total + factor × value for each pair, rounded once if the function is `fused`."""
        code, flags = self._code, self._flags
        return [
            code.fadd(total, code.fmul(factor, value, flags=flags), flags=flags)
            for total, value in zip(totals, values, strict=True)
        ]

    @contextmanager
    def loop(self, start: Index | int, stop: Index, step: int = 1) -> Iterator[Index]:
        """Emit `for i in range(start, stop, step)` around the body."""
        code = self._code
        before, (test, body, end) = code.block, (code.append_basic_block() for _ in range(3))
        code.branch(test)
        code.position_at_end(test)
        i = code.phi(_INDEX)
        i.add_incoming(_operand(start), before)
        code.cbranch(code.icmp_signed("<", i, stop.value), body, end)
        code.position_at_end(body)
        yield Index(code, i)
        i.add_incoming(code.add(i, _INDEX(step)), code.block)
        code.branch(test)
        code.position_at_end(end)

    def compiled(self) -> Callable[..., None]:
        """Machine code for this processor, which takes NumPy arrays and releases the GIL."""
        self._code.ret_void()
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
            binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), jit=True
        )
        module = binding.parse_assembly(str(self._code.module))
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()  # local arrays become registers
        passes.add_loop_rotate_pass()
        passes.run(module, binding.create_pass_builder(machine, binding.PipelineTuningOptions()))
        engine, n = binding.create_mcjit_compiler(module, machine), len(self.integers)
        kinds = [ctypes.c_int64] * n + [ctypes.c_void_p] * len(self.arrays)
        native: Any = ctypes.CFUNCTYPE(None, *kinds)(engine.get_function_address("main"))
        native.engine = engine  # it owns the code
        return lambda *given: native(*given[:n], *(array.ctypes.data for array in given[n:]))
