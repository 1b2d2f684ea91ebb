"""The functions on types, and the standard's description of the namespace."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from . import _dtypes
from ._dtypes import DType, dtype_of
from ._methods import DEVICE, check_device
from ._namespace import apply, tensor_of
from ._tensor import Tensor

__all__ = [
    "__array_namespace_info__", "astype", "can_cast", "finfo", "iinfo", "isdtype",
    "result_type",
]  # fmt: skip

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}

# The bits of the fraction, the least exponent and the greatest number of those that NumPy lacks.
_NARROW_FORMATS = {
    _dtypes.bf16: (7, -126, 2.0**127 * (2 - 2.0**-7)),
    _dtypes.f8_e4m3: (3, -6, 448.0),
    _dtypes.f8_e5m2: (2, -14, 57344.0),
}


def _type_of(given: Any) -> DType:
    return dtype_of(given.dtype if isinstance(given, Tensor | np.ndarray | np.generic) else given)


def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Tensor:
    """Converts each element. Floats are cut to integers, and complex numbers stay complex.

    >>> print(ts.astype([1.7, -1.7], ts.int32))
    [ 1 -1]
    """
    check_device(device)
    given = tensor_of(x)
    return (
        given
        if not copy and given.dtype is dtype_of(dtype)
        else apply("astype", given, dtype=dtype)
    )


def _operand_like(given: Any) -> Any:
    """A number counts only by its kind, also while it is traced."""
    if type(given) in (bool, int, float, complex):
        return type(given)(0)
    if isinstance(given, Tensor) and given._is_number:
        return given
    return apply("full", 0, shape=(), dtype=_type_of(given))


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The type to which tensors, types and Python numbers are promoted.

    >>> ts.result_type(ts.int8, ts.uint8), ts.result_type(ts.bf16, 0.5)
    (tessera.int16, tessera.bfloat16)
    """
    return apply("result_type", *map(_operand_like, arrays_and_dtypes)).dtype


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether promotion takes the first type to the second.

    >>> ts.can_cast(ts.int8, ts.int16), ts.can_cast(ts.f32, ts.f16)
    (True, False)
    """
    return result_type(from_, to) is dtype_of(to)


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether a type is another, or is of a kind such as "real floating", or of any in a tuple.

    >>> ts.isdtype(ts.bf16, ("integral", "real floating"))
    True
    """
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if not isinstance(kind, str):
        return dtype_of(dtype) is dtype_of(kind)
    if kind not in _KINDS:
        raise ValueError(f"{kind!r} is not one of the kinds {', '.join(map(repr, _KINDS))}")
    return dtype_of(dtype).kind in _KINDS[kind]


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType

    @property
    def tiny(self) -> float:
        return self.smallest_normal


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a floating-point type, or of a complex type's parts.

    >>> ts.finfo(ts.bf16).eps, ts.finfo(ts.f16).max
    (0.0078125, 65504.0)
    """
    dtype = _type_of(type)
    if dtype.is_narrow:
        fraction, least, most = _NARROW_FORMATS[dtype]
    else:
        info = np.finfo(dtype.numpy)
        fraction, least, most, dtype = (
            info.nmant,
            info.minexp,
            float(info.max),
            dtype_of(info.dtype),
        )
    return FloatInfo(8 * dtype.itemsize, 2.0**-fraction, most, -most, 2.0**least, dtype)


def iinfo(type: Any, /) -> IntegerInfo:
    """The limits of an integer type.

    >>> ts.iinfo(ts.int8).min
    -128
    """
    dtype = _type_of(type)
    info = np.iinfo(dtype.numpy)
    return IntegerInfo(info.bits, info.max, info.min, dtype)


class __array_namespace_info__:  # noqa: N801 - the standard's name
    """What the namespace has. It has one device, since mappers choose where work runs.

    >>> ts.__array_namespace_info__().capabilities()["max dimensions"]
    8
    """

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 8}

    def default_device(self) -> str:
        return DEVICE

    def devices(self) -> list[str]:
        return [DEVICE]

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        check_device(device)
        return {
            "real floating": _dtypes.float64,
            "complex floating": _dtypes.complex128,
            "integral": _dtypes.int64,
            "indexing": _dtypes.int64,
        }

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        """The standard's types, which leave out the floats narrower than f32."""
        check_device(device)
        return {
            dtype.name: dtype
            for dtype in vars(_dtypes).values()
            if isinstance(dtype, DType)
            and (dtype.kind != "f" or dtype.itemsize >= 4)
            and (kind is None or isdtype(dtype, kind))
        }
