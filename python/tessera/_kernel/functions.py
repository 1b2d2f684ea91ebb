"""The array standard's functions on tiles, which a kernel's calls are looked up among by name.

Numbers that are not tiles are left to NumPy.
"""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .values import NUMBERS, Tile, apply, builder, constants, fold

Function = Callable[..., Any]

# The functions below by their names, which are also those of NumPy and of the module math.
BY_NAME: dict[str, Function] = {}

_NUMPY_NAMES = {
    **{name: "arc" + name[1:] for name in "acos acosh asin asinh atan atan2 atanh".split()},
    **{f"bitwise_{name}": name for name in ("invert", "left_shift", "right_shift")},
    "pow": "power",
    "permute_dims": "transpose",
    "cumulative_sum": "cumsum",
    "cumulative_prod": "cumprod",
}
_ON_NUMBERS: dict[str, Function] = {
    "erf": math.erf,
    "rsqrt": lambda x: np.divide(1, np.sqrt(x)),
}


def _define(name: str, on_tiles: Function) -> Function:
    def function(*args: Any, **options: Any) -> Any:
        if builtins.any(isinstance(x, Tile) for x in (*args, *options.values())):
            return on_tiles(*args, **options)
        if not builtins.all(isinstance(x, NUMBERS) for x in args):
            raise TypeError(f"{name} takes numbers or tiles in a kernel")
        with np.errstate(all="ignore"):
            on_numbers = _ON_NUMBERS.get(name) or getattr(np, _NUMPY_NAMES.get(name, name))
            result = on_numbers(*args, **options)
        is_weak = not builtins.any(isinstance(x, np.generic) for x in args)
        return np.asarray(result).item() if is_weak else result

    BY_NAME[name] = function
    return function


def _elementwise(name: str) -> Function:
    return _define(name, lambda *operands: apply(name, *operands))


def _reduction(name: str) -> Function:
    return _define(name, getattr(Tile, name))


def _scan(name: str) -> Function:
    def scan(x: Tile, axis: int | None = None, dtype: Any = None) -> Tile:
        if axis is None and x.ndim > 1:
            raise ValueError(f"{name} needs an axis for a tile of several dimensions")
        return fold(name, x, axis, dtype=dtype)

    return _define(name, scan)


def _flat(x: Tile, axis: int | None) -> Tile:
    """With no axis, NumPy's own scans take all elements in order."""
    return x.reshape(-1) if axis is None else x


def _clip(x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else apply("maximum", x, min)
    return x if max is None else apply("minimum", x, max)


def _expand_dims(x: Tile, axis: int = 0) -> Tile:
    at = range(x.ndim + 1)[axis]
    return x.reshape((*x.shape[:at], 1, *x.shape[at:]))


def _squeeze(x: Tile, axis: Any = None) -> Tile:
    if axis is None:
        axis = tuple(d for d, extent in enumerate(x.shape) if extent == 1)
    axes = {range(x.ndim)[each] for each in constants(axis)}
    return x.reshape(tuple(extent for d, extent in enumerate(x.shape) if d not in axes))


def _flip(x: Tile, axis: Any = None) -> Tile:
    dims = range(x.ndim)
    axes = dims if axis is None else [dims[each] for each in constants(axis)]
    return x[tuple(slice(None, None, -1 if d in axes else 1) for d in dims)]


def _broadcast_to(x: Any, shape: Any) -> Tile:
    return builder().tile("broadcast", x, shape=constants(shape))


def _permute_dims(x: Tile, axes: Any = None) -> Tile:
    return x.transpose(() if axes is None else axes)


abs = _elementwise("abs")
acos = _elementwise("acos")
acosh = _elementwise("acosh")
add = _elementwise("add")
asin = _elementwise("asin")
asinh = _elementwise("asinh")
atan = _elementwise("atan")
atan2 = _elementwise("atan2")
atanh = _elementwise("atanh")
bitwise_and = _elementwise("bitwise_and")
bitwise_invert = _elementwise("bitwise_invert")
bitwise_left_shift = _elementwise("bitwise_left_shift")
bitwise_or = _elementwise("bitwise_or")
bitwise_right_shift = _elementwise("bitwise_right_shift")
bitwise_xor = _elementwise("bitwise_xor")
ceil = _elementwise("ceil")
copysign = _elementwise("copysign")
cos = _elementwise("cos")
cosh = _elementwise("cosh")
divide = _elementwise("divide")
equal = _elementwise("equal")
erf = _elementwise("erf")
exp = _elementwise("exp")
exp2 = _elementwise("exp2")
expm1 = _elementwise("expm1")
floor = _elementwise("floor")
floor_divide = _elementwise("floor_divide")
fmax = _elementwise("fmax")
fmin = _elementwise("fmin")
greater = _elementwise("greater")
greater_equal = _elementwise("greater_equal")
hypot = _elementwise("hypot")
isfinite = _elementwise("isfinite")
isinf = _elementwise("isinf")
isnan = _elementwise("isnan")
less = _elementwise("less")
less_equal = _elementwise("less_equal")
log = _elementwise("log")
log10 = _elementwise("log10")
log1p = _elementwise("log1p")
log2 = _elementwise("log2")
logaddexp = _elementwise("logaddexp")
logical_and = _elementwise("logical_and")
logical_not = _elementwise("logical_not")
logical_or = _elementwise("logical_or")
logical_xor = _elementwise("logical_xor")
maximum = _elementwise("maximum")
minimum = _elementwise("minimum")
multiply = _elementwise("multiply")
negative = _elementwise("negative")
nextafter = _elementwise("nextafter")
not_equal = _elementwise("not_equal")
positive = _elementwise("positive")
pow = _elementwise("pow")
reciprocal = _elementwise("reciprocal")
remainder = _elementwise("remainder")
round = _elementwise("round")
rsqrt = _elementwise("rsqrt")
sign = _elementwise("sign")
signbit = _elementwise("signbit")
sin = _elementwise("sin")
sinh = _elementwise("sinh")
sqrt = _elementwise("sqrt")
square = _elementwise("square")
subtract = _elementwise("subtract")
tan = _elementwise("tan")
tanh = _elementwise("tanh")
trunc = _elementwise("trunc")
where = _elementwise("where")
clip = _define("clip", _clip)

sum = _reduction("sum")
prod = _reduction("prod")
max = _reduction("max")
min = _reduction("min")
mean = _reduction("mean")
any = _reduction("any")
all = _reduction("all")
argmax = _reduction("argmax")
argmin = _reduction("argmin")
cumulative_sum = _scan("cumulative_sum")
cumulative_prod = _scan("cumulative_prod")
cumulative_max = _scan("cumulative_max")
cumulative_min = _scan("cumulative_min")

astype = _define("astype", Tile.astype)
broadcast_to = _define("broadcast_to", _broadcast_to)
expand_dims = _define("expand_dims", _expand_dims)
flip = _define("flip", _flip)
matmul = _define("matmul", Tile.__matmul__)
matrix_transpose = _define("matrix_transpose", lambda x: x.mT)
permute_dims = _define("permute_dims", _permute_dims)
reshape = _define("reshape", lambda x, shape: x.reshape(shape))
squeeze = _define("squeeze", _squeeze)

BY_NAME |= {_NUMPY_NAMES[name]: BY_NAME[name] for name in _NUMPY_NAMES}
BY_NAME |= {"absolute": abs, "fabs": abs, "rint": round, "amax": max, "amin": min}
BY_NAME |= {"round_": round, "around": round}
BY_NAME["cumsum"] = lambda x, axis=None, **options: cumulative_sum(_flat(x, axis), axis, **options)
BY_NAME["cumprod"] = lambda x, axis=None, **options: cumulative_prod(
    _flat(x, axis), axis, **options
)
