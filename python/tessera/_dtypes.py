"""Element types, and how NumPy holds each of them."""

from __future__ import annotations

import builtins
import functools
from typing import Any, NamedTuple

import numpy as np

from . import _core

Array = np.ndarray[Any, Any]

_by_code: dict[int, DType] = {}
_by_name: dict[str, DType] = {}


class DType:
    """An element type. NumPy's types and their names serve wherever one of these does.

    >>> ts.zeros(3, dtype=np.float32).dtype
    tessera.float32
    >>> ts.f32 is ts.float32, ts.bf16.itemsize
    (True, 2)
    """

    def __init__(self, code: int, name: str, *, is_narrow: builtins.bool = False) -> None:
        self.code = code  # its tsr_dtype
        self.name = name
        self.short_name, self.itemsize = _core.dtype_info(code)
        # NumPy lacks the narrow floats. It gets their values as float32, or else their bits.
        self.is_narrow = is_narrow
        self.numpy: np.dtype[Any] = np.dtype("float32" if is_narrow else name)
        self.bits: np.dtype[Any] = np.dtype(f"u{self.itemsize}") if is_narrow else self.numpy
        self.kind = self.numpy.kind
        _by_code[code] = _by_name[name] = _by_name[self.short_name] = self

    def __repr__(self) -> str:
        return f"tessera.{self.short_name if self.itemsize == 1 and self.is_narrow else self.name}"

    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy looks for this, so one of these serves as its `dtype` argument."""
        return self.numpy

    def __eq__(self, other: object) -> builtins.bool:
        try:
            return other is not None and dtype_of(other) is self
        except (TypeError, ValueError):
            return False

    def __hash__(self) -> int:
        return self.code

    def __call__(self, value: Any = 0) -> Any:
        """A tensor of this type, as `np.float32(2)` is a scalar."""
        return _core.apply("astype", value, dtype=self)

    def __reduce__(self) -> tuple[Any, ...]:
        return dtype_of, (self.name,)

    def __getitem__(self, extents: Any) -> TensorType:
        """`f32["M", "N"]` annotates a tensor with its type and extents."""
        return TensorType(self, extents if isinstance(extents, tuple) else (extents,))


class TensorType(NamedTuple):
    """The annotation `f32["M", 64]`, which may only be read, or `mut[f32["M", 64]]`."""

    dtype: DType
    extents: tuple[str | int, ...]
    is_mutable: builtins.bool = False


@functools.lru_cache(maxsize=64)
def _of_numpy(dtype: np.dtype[Any]) -> DType | None:
    """NumPy is slow to give a type's name."""
    return _by_name.get(dtype.name)


def dtype_of(given: Any) -> DType:
    """The type that a DType, a name, or anything that np.dtype takes stands for."""
    if isinstance(given, DType):
        return given
    found = (_by_name.get(given) if isinstance(given, str) else None) or _of_numpy(np.dtype(given))
    if found is None:
        raise TypeError(f"a tensor holds numbers or bools, not {np.dtype(given)}")
    return found


def dtype_by_code(code: int) -> DType:
    return _by_code[code]


def dtypes_by_code() -> list[DType | None]:
    return [_by_code.get(code) for code in range(max(_by_code) + 1)]


def memory_of(array: Array) -> _core.Memory:
    """Describes a NumPy array, whose type may be one of ml_dtypes' narrow floats."""
    dtype = dtype_of(array.dtype)
    return _core.Memory(array.view(dtype.bits) if dtype.is_narrow else array, dtype.code)


bool = DType(11, "bool")
int8 = i8 = DType(5, "int8")
int16 = i16 = DType(12, "int16")
int32 = i32 = DType(7, "int32")
int64 = i64 = DType(8, "int64")
uint8 = u8 = DType(6, "uint8")
uint16 = u16 = DType(13, "uint16")
uint32 = u32 = DType(14, "uint32")
uint64 = u64 = DType(15, "uint64")
f8_e4m3 = DType(18, "float8_e4m3fn", is_narrow=True)
f8_e5m2 = DType(19, "float8_e5m2", is_narrow=True)
bfloat16 = bf16 = DType(2, "bfloat16", is_narrow=True)
float16 = f16 = DType(1, "float16")
float32 = f32 = DType(3, "float32")
float64 = f64 = DType(4, "float64")
complex64 = DType(16, "complex64")
complex128 = DType(17, "complex128")
