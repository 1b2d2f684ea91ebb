"""The array standard's functions on tiles. Numbers that are not tiles are left to NumPy."""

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


def _define(name: str, on_tiles: Function, summary: str, example: str) -> Function:
    def function(*args: Any, **options: Any) -> Any:
        if builtins.any(isinstance(x, Tile) for x in (*args, *options.values())):
            return on_tiles(*args, **options)
        if not builtins.all(isinstance(x, NUMBERS) for x in args):
            raise TypeError(f"{name} takes numbers, or tiles inside a @kernel")
        with np.errstate(all="ignore"):
            on_numbers = _ON_NUMBERS.get(name) or getattr(np, _NUMPY_NAMES.get(name, name))
            result = on_numbers(*args, **options)
        is_weak = not builtins.any(isinstance(x, np.generic) for x in args)
        return np.asarray(result).item() if is_weak else result

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{summary}\n\n{example}\n"
    BY_NAME[name] = function
    return function


def _elementwise(name: str, inputs: str, output: str) -> Function:
    example = f">>> float(np.round(float(ts.{name}({inputs})), 3))\n{output}"
    summary = f"`{name}` of each element of tiles or numbers, with NumPy's rules."
    return _define(name, lambda *operands: apply(name, *operands), summary, example)


def _on_tiles(name: str, on_tiles: Function, arguments: str, output: str) -> Function:
    example = f"ts.tile.evaluate(lambda x: ts.{name}(x[:, :]{arguments}), [[1, 2], [3, 0]])"
    summary = f"`{name}` of a tile, with NumPy's rules."
    return _define(name, on_tiles, summary, f">>> np.asarray({example}).tolist()\n{output}")


def _reduction(name: str, output: str) -> Function:
    return _on_tiles(name, getattr(Tile, name), ", axis=1", output)


def _scan(name: str, output: str) -> Function:
    def scan(x: Tile, axis: int | None = None, dtype: Any = None) -> Tile:
        if axis is None and x.ndim > 1:
            raise ValueError(f"{name} needs an axis for a tile of several dimensions")
        return fold(name, x, axis, dtype=dtype)

    return _on_tiles(name, scan, ", axis=1", output)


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


abs = _elementwise("abs", "-0.5", "0.5")
acos = _elementwise("acos", "0.5", "1.047")
acosh = _elementwise("acosh", "2.0", "1.317")
add = _elementwise("add", "6, 2", "8.0")
asin = _elementwise("asin", "0.5", "0.524")
asinh = _elementwise("asinh", "0.5", "0.481")
atan = _elementwise("atan", "0.5", "0.464")
atan2 = _elementwise("atan2", "6, 2", "1.249")
atanh = _elementwise("atanh", "0.5", "0.549")
bitwise_and = _elementwise("bitwise_and", "6, 2", "2.0")
bitwise_invert = _elementwise("bitwise_invert", "6", "-7.0")
bitwise_left_shift = _elementwise("bitwise_left_shift", "6, 2", "24.0")
bitwise_or = _elementwise("bitwise_or", "6, 2", "6.0")
bitwise_right_shift = _elementwise("bitwise_right_shift", "6, 2", "1.0")
bitwise_xor = _elementwise("bitwise_xor", "6, 2", "4.0")
ceil = _elementwise("ceil", "0.5", "1.0")
copysign = _elementwise("copysign", "6, 2", "6.0")
cos = _elementwise("cos", "0.5", "0.878")
cosh = _elementwise("cosh", "0.5", "1.128")
divide = _elementwise("divide", "6, 2", "3.0")
equal = _elementwise("equal", "6, 2", "0.0")
erf = _elementwise("erf", "0.5", "0.52")
exp = _elementwise("exp", "0.5", "1.649")
exp2 = _elementwise("exp2", "0.5", "1.414")
expm1 = _elementwise("expm1", "0.5", "0.649")
floor = _elementwise("floor", "0.5", "0.0")
floor_divide = _elementwise("floor_divide", "6, 2", "3.0")
fmax = _elementwise("fmax", "6, 2", "6.0")
fmin = _elementwise("fmin", "6, 2", "2.0")
greater = _elementwise("greater", "6, 2", "1.0")
greater_equal = _elementwise("greater_equal", "6, 2", "1.0")
hypot = _elementwise("hypot", "6, 2", "6.325")
isfinite = _elementwise("isfinite", "0.5", "1.0")
isinf = _elementwise("isinf", "0.5", "0.0")
isnan = _elementwise("isnan", "0.5", "0.0")
less = _elementwise("less", "6, 2", "0.0")
less_equal = _elementwise("less_equal", "6, 2", "0.0")
log = _elementwise("log", "0.5", "-0.693")
log10 = _elementwise("log10", "0.5", "-0.301")
log1p = _elementwise("log1p", "0.5", "0.405")
log2 = _elementwise("log2", "0.5", "-1.0")
logaddexp = _elementwise("logaddexp", "6, 2", "6.018")
logical_and = _elementwise("logical_and", "6, 2", "1.0")
logical_not = _elementwise("logical_not", "0.5", "0.0")
logical_or = _elementwise("logical_or", "6, 2", "1.0")
logical_xor = _elementwise("logical_xor", "6, 2", "0.0")
maximum = _elementwise("maximum", "6, 2", "6.0")
minimum = _elementwise("minimum", "6, 2", "2.0")
multiply = _elementwise("multiply", "6, 2", "12.0")
negative = _elementwise("negative", "0.5", "-0.5")
nextafter = _elementwise("nextafter", "6, 2", "6.0")
not_equal = _elementwise("not_equal", "6, 2", "1.0")
positive = _elementwise("positive", "0.5", "0.5")
pow = _elementwise("pow", "6, 2", "36.0")
reciprocal = _elementwise("reciprocal", "0.5", "2.0")
remainder = _elementwise("remainder", "6, 2", "0.0")
round = _elementwise("round", "0.5", "0.0")
rsqrt = _elementwise("rsqrt", "0.5", "1.414")
sign = _elementwise("sign", "-0.5", "-1.0")
signbit = _elementwise("signbit", "-0.5", "1.0")
sin = _elementwise("sin", "0.5", "0.479")
sinh = _elementwise("sinh", "0.5", "0.521")
sqrt = _elementwise("sqrt", "0.5", "0.707")
square = _elementwise("square", "0.5", "0.25")
subtract = _elementwise("subtract", "6, 2", "4.0")
tan = _elementwise("tan", "0.5", "0.546")
tanh = _elementwise("tanh", "0.5", "0.462")
trunc = _elementwise("trunc", "0.5", "0.0")
where = _elementwise("where", "True, 1, 2", "1.0")
clip = _on_tiles("clip", _clip, ", 1, 2", "[[1, 2], [2, 1]]")

sum = _reduction("sum", "[3, 3]")
prod = _reduction("prod", "[2, 0]")
max = _reduction("max", "[2, 3]")
min = _reduction("min", "[1, 0]")
mean = _reduction("mean", "[1.5, 1.5]")
any = _reduction("any", "[True, True]")
all = _reduction("all", "[True, False]")
argmax = _reduction("argmax", "[1, 0]")
argmin = _reduction("argmin", "[0, 1]")
cumulative_sum = _scan("cumulative_sum", "[[1, 3], [3, 3]]")
cumulative_prod = _scan("cumulative_prod", "[[1, 2], [3, 0]]")
cumulative_max = _scan("cumulative_max", "[[1, 2], [3, 3]]")
cumulative_min = _scan("cumulative_min", "[[1, 1], [3, 0]]")

astype = _on_tiles("astype", Tile.astype, ", ts.f32", "[[1.0, 2.0], [3.0, 0.0]]")
broadcast_to = _on_tiles("broadcast_to", _broadcast_to, ", (1, 2, 2)", "[[[1, 2], [3, 0]]]")
expand_dims = _on_tiles("expand_dims", _expand_dims, ", axis=1", "[[[1, 2]], [[3, 0]]]")
flip = _on_tiles("flip", _flip, ", axis=1", "[[2, 1], [0, 3]]")
matmul = _on_tiles("matmul", Tile.__matmul__, ", x[:, :]", "[[7, 2], [3, 6]]")
matrix_transpose = _on_tiles("matrix_transpose", lambda x: x.mT, "", "[[1, 3], [2, 0]]")
permute_dims = _on_tiles("permute_dims", _permute_dims, ", (1, 0)", "[[1, 3], [2, 0]]")
reshape = _on_tiles("reshape", lambda x, shape: x.reshape(shape), ", (-1,)", "[1, 2, 3, 0]")
squeeze = _on_tiles("squeeze", _squeeze, "[:1], axis=0", "[1, 2]")

BY_NAME |= {_NUMPY_NAMES[name]: BY_NAME[name] for name in _NUMPY_NAMES}
BY_NAME |= {"absolute": abs, "fabs": abs, "rint": round, "amax": max, "amin": min}
BY_NAME |= {"round_": round, "around": round}
BY_NAME["cumsum"] = lambda x, axis=None, **options: cumulative_sum(_flat(x, axis), axis, **options)
BY_NAME["cumprod"] = lambda x, axis=None, **options: cumulative_prod(
    _flat(x, axis), axis, **options
)
