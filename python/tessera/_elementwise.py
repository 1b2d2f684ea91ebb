"""The elementwise functions. They are built-in functions, so that a call runs no Python."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import _core
from ._namespace import apply, apply_for_all, tensor_of
from ._tensor import Tensor
from ._types import finfo, result_type

__all__ = [
    "abs", "absolute", "acos", "acosh", "add", "allclose", "angle", "arccos", "arccosh", "arcsin",
    "arcsinh", "arctan", "arctan2", "arctanh", "around", "array_equal", "asin", "asinh", "atan",
    "atan2", "atanh", "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_or",
    "bitwise_right_shift", "bitwise_xor", "ceil", "clip", "conj", "conjugate", "copysign", "cos",
    "cosh", "deg2rad", "degrees", "divide", "equal", "erf", "exp", "exp2", "expm1", "fix",
    "floor", "floor_divide", "fmax", "fmin", "greater", "greater_equal", "hypot", "imag",
    "invert", "isclose", "isfinite", "isinf", "isnan", "left_shift", "less", "less_equal", "log",
    "log10", "log1p", "log2", "logaddexp", "logical_and", "logical_not", "logical_or",
    "logical_xor", "maximum", "minimum", "mod", "multiply", "nan_to_num", "negative", "nextafter",
    "not_equal", "positive", "pow", "power", "rad2deg", "radians", "real", "reciprocal",
    "remainder", "right_shift", "rint", "round", "rsqrt", "select", "sign", "signbit", "sin",
    "sinc", "sinh", "sqrt", "square", "subtract", "tan", "tanh", "true_divide", "trunc", "where",
]  # fmt: skip

__test__: dict[str, str] = {}  # the examples, for doctest


# These have the methods of NumPy's ufuncs, as in `add.at` and `subtract.outer`.
_WITH_METHODS = ("add", "subtract", "multiply", "maximum", "minimum", "logical_and", "logical_or")


def _call_method(ufunc: Any, method: str, x: Any, /, *args: Any, **options: Any) -> Any:
    return getattr(ufunc, method)(x if method == "at" else tensor_of(x), *args, **options)


def _define(name: str, inputs: str, output: str) -> Callable[..., Any]:
    """In a kernel, the function takes and gives tiles."""
    __test__[name] = f">>> float(ts.round(float(ts.{name}({inputs})), 3))\n{output}"
    signature = f"{name}({'x1, x2' if ',' in inputs else 'x'}, /, *, out=None)"
    summary = f"`{name}` of each element, with NumPy's rules for types and shapes."
    function = _core.operation(name, f"{signature}\n--\n\n{summary}\n\n{__test__[name]}\n")
    if name not in _WITH_METHODS:
        return function
    # A built-in function can have no attributes. A partial one can, and still runs no Python.
    function = functools.wraps(function)(functools.partial(function))
    for method in "accumulate", "at", "outer", "reduce":
        setattr(function, method, functools.partial(_call_method, getattr(np, name), method))
    return function


abs = _define("abs", "-0.5", "0.5")
acos = _define("acos", "0.5", "1.047")
acosh = _define("acosh", "2.0", "1.317")
add = _define("add", "6, 2", "8.0")
asin = _define("asin", "0.5", "0.524")
asinh = _define("asinh", "0.5", "0.481")
atan = _define("atan", "0.5", "0.464")
atan2 = _define("atan2", "6, 2", "1.249")
atanh = _define("atanh", "0.5", "0.549")
bitwise_and = _define("bitwise_and", "6, 2", "2.0")
bitwise_invert = _define("bitwise_invert", "6", "-7.0")
bitwise_left_shift = _define("bitwise_left_shift", "6, 2", "24.0")
bitwise_or = _define("bitwise_or", "6, 2", "6.0")
bitwise_right_shift = _define("bitwise_right_shift", "6, 2", "1.0")
bitwise_xor = _define("bitwise_xor", "6, 2", "4.0")
ceil = _define("ceil", "0.5", "1.0")
conj = _define("conj", "2", "2.0")
copysign = _define("copysign", "6, 2", "6.0")
cos = _define("cos", "0.5", "0.878")
cosh = _define("cosh", "0.5", "1.128")
divide = _define("divide", "6, 2", "3.0")
equal = _define("equal", "6, 2", "0.0")
erf = _define("erf", "0.5", "0.52")
exp = _define("exp", "0.5", "1.649")
exp2 = _define("exp2", "0.5", "1.414")
expm1 = _define("expm1", "0.5", "0.649")
floor = _define("floor", "0.5", "0.0")
floor_divide = _define("floor_divide", "6, 2", "3.0")
fmax = _define("fmax", "6, 2", "6.0")
fmin = _define("fmin", "6, 2", "2.0")
greater = _define("greater", "6, 2", "1.0")
greater_equal = _define("greater_equal", "6, 2", "1.0")
hypot = _define("hypot", "6, 2", "6.325")
imag = _define("imag", "1 + 2j", "2.0")
isfinite = _define("isfinite", "0.5", "1.0")
isinf = _define("isinf", "0.5", "0.0")
isnan = _define("isnan", "0.5", "0.0")
less = _define("less", "6, 2", "0.0")
less_equal = _define("less_equal", "6, 2", "0.0")
log = _define("log", "0.5", "-0.693")
log10 = _define("log10", "0.5", "-0.301")
log1p = _define("log1p", "0.5", "0.405")
log2 = _define("log2", "0.5", "-1.0")
logaddexp = _define("logaddexp", "6, 2", "6.018")
logical_and = _define("logical_and", "6, 2", "1.0")
logical_not = _define("logical_not", "0.5", "0.0")
logical_or = _define("logical_or", "6, 2", "1.0")
logical_xor = _define("logical_xor", "6, 2", "0.0")
maximum = _define("maximum", "6, 2", "6.0")
minimum = _define("minimum", "6, 2", "2.0")
multiply = _define("multiply", "6, 2", "12.0")
negative = _define("negative", "0.5", "-0.5")
nextafter = _define("nextafter", "6, 2", "6.0")
not_equal = _define("not_equal", "6, 2", "1.0")
positive = _define("positive", "0.5", "0.5")
pow = _define("pow", "6, 2", "36.0")
real = _define("real", "1 + 2j", "1.0")
reciprocal = _define("reciprocal", "0.5", "2.0")
remainder = _define("remainder", "6, 2", "0.0")
rsqrt = _define("rsqrt", "0.5", "1.414")
sign = _define("sign", "-0.5", "-1.0")
signbit = _define("signbit", "-0.5", "1.0")
sin = _define("sin", "0.5", "0.479")
sinh = _define("sinh", "0.5", "0.521")
sqrt = _define("sqrt", "0.5", "0.707")
square = _define("square", "0.5", "0.25")
subtract = _define("subtract", "6, 2", "4.0")
tan = _define("tan", "0.5", "0.546")
tanh = _define("tanh", "0.5", "0.462")
trunc = _define("trunc", "0.5", "0.0")


def round(x: Any, /, decimals: int = 0) -> Tensor:
    """Rounds to the nearest, and ties to even.

    >>> print(ts.round([0.5, 1.5]), ts.round(1.256, 2), ts.round(1250, -2))
    [0. 2.] 1.26 1200
    """
    x = tensor_of(x)
    if not decimals or (decimals > 0 and x.dtype.kind in "biu"):
        return apply("round", x)
    scale = 10.0 ** (decimals if decimals > 0 else -decimals)
    rounded = (
        apply("round", x * scale) / scale if decimals > 0 else apply("round", x / scale) * scale
    )
    return apply("astype", rounded, dtype=x.dtype)


def where(condition: Any, x1: Any = None, x2: Any = None, /) -> Any:
    """`x1` where the condition holds, and `x2` elsewhere. With neither, it is `nonzero`.

    >>> print(ts.where(ts.arange(3) > 0, 1.5, 0))
    [0.  1.5 1.5]
    """
    if x1 is None and x2 is None:
        return apply_for_all("nonzero", condition)
    if x1 is None or x2 is None:
        raise ValueError("where takes both x1 and x2, or neither")
    return apply("where", condition, x1, x2)


def select(conditions: Sequence[Any], choices: Sequence[Any], /, default: Any = 0) -> Any:
    """For each element, the choice of the first condition that holds.

    >>> print(ts.select([ts.arange(3) < 1, ts.arange(3) < 2], [10, 20]))
    [10 20  0]
    """
    for condition, choice in reversed(list(zip(conditions, choices, strict=True))):
        default = where(condition, choice, default)
    return default


def nan_to_num(x: Any, /, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    """Replaces NaNs, and infinities, which by default become the greatest finite numbers.

    >>> print(ts.nan_to_num([ts.nan, ts.inf], posinf=9))
    [0. 9.]
    """
    x = tensor_of(x)
    if x.dtype.kind != "f":
        result = x.copy() if x.dtype.kind != "c" else x[None].copy()
        for part in (result.real, result.imag) if x.dtype.kind == "c" else ():
            part[...] = nan_to_num(part, nan=nan, posinf=posinf, neginf=neginf)
        return result.reshape(x.shape)[()]
    most = finfo(x.dtype).max
    values = nan, most if posinf is None else posinf, -most if neginf is None else neginf
    return select((isnan(x), x == math.inf, x == -math.inf), values, x).astype(x.dtype)[()]


def clip(x: Any, /, min: Any = None, max: Any = None, out: Tensor | None = None) -> Tensor:
    """Keeps each element within the bounds that are given.

    >>> print(ts.clip(ts.arange(4), 1, 2))
    [1 1 2 2]
    """
    return apply("clip", x, min, max, out=out)


def isclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether each `abs(a - b)` is at most `atol + rtol * abs(b)`.

    >>> print(ts.isclose([1.0, 2.0], 1 + 1e-7))
    [ True False]
    """
    return apply("isclose", a, b, rtol, atol, equal_nan=equal_nan)


def allclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere.

    >>> ts.allclose([1.0, 1.0], 1 + 1e-7)
    True
    """
    return bool(apply("all", isclose(a, b, rtol, atol, equal_nan)))


def array_equal(a: Any, b: Any) -> bool:
    """Whether the shapes and all the elements are equal.

    >>> ts.array_equal(ts.arange(2), [0, 1]), ts.array_equal(ts.zeros(2), 0)
    (True, False)
    """
    a, b = tensor_of(a), tensor_of(b)
    return a.shape == b.shape and bool(apply("all", a == b))


def angle(z: Any, /) -> Tensor:
    """The angle of each complex number, in radians.

    >>> float(ts.angle(1j)) == ts.pi / 2
    True
    """
    return apply("atan2", imag(z), real(z))


def _as_float(x: Any) -> Tensor:
    given = tensor_of(x)
    is_float = given.dtype.kind in "fc"
    return given if is_float else apply("astype", given, dtype=result_type(given, "float16"))


def rint(x: Any, /) -> Tensor:
    """`round`, but integers become floats.

    >>> print(ts.rint([1, 2]))
    [1. 2.]
    """
    return apply("round", _as_float(x))


def deg2rad(x: Any, /) -> Tensor:
    """Degrees as radians.

    >>> float(ts.deg2rad(180)) == ts.pi
    True
    """
    return apply("multiply", _as_float(x), math.pi / 180)


def rad2deg(x: Any, /) -> Tensor:
    """Radians as degrees.

    >>> print(ts.rad2deg(ts.pi))
    180.0
    """
    return apply("multiply", _as_float(x), 180 / math.pi)


def sinc(x: Any, /) -> Tensor:
    """`sin(pi x) / (pi x)`, which is 1 at 0.

    >>> print(ts.round(ts.sinc([0, 0.5]), 3))
    [1.    0.637]
    """
    x = tensor_of(x)
    turn = math.pi * where(x == 0, 1, x)
    return apply("where", x == 0, 1, sin(turn) / turn)


# NumPy's other names.
around, fix, true_divide = round, trunc, divide
degrees, radians = rad2deg, deg2rad
absolute = abs
arccos, arcsin, arctan, arctan2 = acos, asin, atan, atan2
arccosh, arcsinh, arctanh = acosh, asinh, atanh
conjugate = conj
invert, left_shift, right_shift = bitwise_invert, bitwise_left_shift, bitwise_right_shift
mod, power = remainder, pow
