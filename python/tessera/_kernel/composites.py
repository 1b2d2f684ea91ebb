"""NumPy's functions that kernels compose of the array standard's."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from . import functions as f
from .language import tile
from .values import Tile, builder, constants, fold


def _var(x: Tile, axis: Any = None, *, ddof: float = 0, correction: float = 0, **kept: Any) -> Any:
    mean = x.mean(axis, keepdims=True)
    return f.square(x - mean).sum(axis, **kept) / (x.size // mean.size - ddof - correction)


def _is_float(*operands: Any) -> bool:
    return any(builder().operand(each).dtype.kind == "f" for each in operands)


def _fmod(x: Any, y: Any) -> Any:
    rest = abs(x) % abs(y)
    return f.copysign(rest, x) if _is_float(x, y) else f.where(x < 0, -rest, rest)


def _cbrt(x: Any) -> Any:
    """A step of Newton's method makes up for the rounding of the exponent."""
    root = f.copysign(abs(x) ** (1 / 3), x)
    return f.where(f.isfinite(x) & (x != 0), root + (x / (root * root) - root) / 3, root)


def _swapaxes(x: Tile, first: int, second: int) -> Tile:
    axes = list(range(x.ndim))
    axes[first], axes[second] = axes[second], axes[first]
    return x.transpose(*axes)


def _moveaxis(x: Tile, source: Any, destination: Any) -> Tile:
    sources, ends = ([range(x.ndim)[d] for d in constants(each)] for each in (source, destination))
    axes = [d for d in range(x.ndim) if d not in sources]
    for end, start in sorted(zip(ends, sources, strict=True)):
        axes.insert(end, start)
    return x.transpose(*axes)


def _concatenate(parts: Sequence[Tile], axis: int = 0) -> Tile:
    axis = range(parts[0].ndim)[axis]

    def join(a: Tile, b: Tile) -> Any:
        if a.shape[:axis] + a.shape[axis + 1 :] != b.shape[:axis] + b.shape[axis + 1 :]:
            raise ValueError(f"tiles of {a.shape} and {b.shape} cannot be joined along {axis}")
        index, before = tile.arange(a.shape[axis] + b.shape[axis]), (slice(None),) * axis
        is_first = (index < a.shape[axis]).reshape((-1,) + (1,) * (a.ndim - 1 - axis))
        return f.where(is_first, a[(*before, index)], b[(*before, index - a.shape[axis])])

    return functools.reduce(join, parts)


def _dot(a: Tile, b: Tile) -> Tile:
    return a @ b if a.ndim and b.ndim else a * b


def _triangle(x: Tile, k: int, side: int) -> Any:
    above = tile.arange(x.shape[-1]) - tile.arange(x.shape[-2])[:, None] - k
    return f.where(side * above >= 0, x, tile.zeros((), x.dtype))


def _full_like(x: Tile, fill_value: Any, dtype: Any = None) -> Tile:
    return tile.full(x.shape, fill_value, x.dtype if dtype is None else dtype)


def _skipping_nan(name: str, identity: float) -> f.Function:
    def reduce(x: Tile, axis: Any = None, *, keepdims: bool = False) -> Any:
        if not _is_float(x):
            return fold(name, x, axis, keepdims)
        result = fold(name, f.where(x != x, identity, x), axis, keepdims)
        has_numbers = math.isfinite(identity) or (x == x).any(axis, keepdims=keepdims)
        return f.where(has_numbers, result, math.nan)

    return reduce


# By NumPy's names.
BY_NAME: dict[str, f.Function] = f.BY_NAME | {
    "cbrt": _cbrt,
    "concat": _concatenate,
    "concatenate": _concatenate,
    "conj": lambda x: x,
    "count_nonzero": lambda x, axis=None, **kept: (x != 0).sum(axis, **kept),
    "deg2rad": lambda x: x * (math.pi / 180),
    "dot": _dot,
    "fmod": _fmod,
    "full_like": _full_like,
    "heaviside": lambda x, at_zero: f.where(x == 0, at_zero, f.maximum(f.sign(x), 0.0)),
    "logaddexp2": lambda x, y: f.logaddexp(x * math.log(2), y * math.log(2)) / math.log(2),
    "moveaxis": _moveaxis,
    "nanmax": _skipping_nan("max", -math.inf),
    "nanmin": _skipping_nan("min", math.inf),
    "nanprod": _skipping_nan("prod", 1),
    "nansum": _skipping_nan("sum", 0),
    "ones_like": lambda x, dtype=None: _full_like(x, 1, dtype),
    "outer": lambda a, b: a.reshape(-1, 1) * b.reshape(1, -1),
    "rad2deg": lambda x: x * (180 / math.pi),
    "ravel": lambda x: x.reshape(-1),
    "real": lambda x: x,
    "stack": lambda parts, axis=0: _concatenate([f.expand_dims(x, axis) for x in parts], axis),
    "std": lambda *args, **options: f.sqrt(_var(*args, **options)),
    "swapaxes": _swapaxes,
    "tril": lambda x, k=0: _triangle(x, k, -1),
    "triu": lambda x, k=0: _triangle(x, k, 1),
    "var": _var,
    "vecdot": lambda a, b, axis=-1: (a * b).sum(axis),
    "zeros_like": lambda x, dtype=None: _full_like(x, 0, dtype),
}
BY_NAME["conjugate"] = BY_NAME["conj"]
BY_NAME |= {"degrees": BY_NAME["rad2deg"], "radians": BY_NAME["deg2rad"]}

# The functions that are also methods of a tile.
METHODS = {
    name: BY_NAME[name]
    for name in "clip cumprod cumsum dot ravel round squeeze std swapaxes var".split()
} | {"flatten": BY_NAME["ravel"]}

_FOLDS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}


def fold_by_ufunc(ufunc: str, method: str, x: Tile, axis: Any = 0, **options: Any) -> Tile:
    """As `np.maximum.accumulate(x)` or `np.add.reduce(x)`."""
    if ufunc not in _FOLDS or method not in ("reduce", "accumulate"):
        raise TypeError(f"{ufunc}.{method} cannot be called in a kernel")
    return fold(("" if method == "reduce" else "cumulative_") + _FOLDS[ufunc], x, axis, **options)
