"""NumPy's functions on samples of a function: differences, integrals and interpolation."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from ._creation import arange, ones, zeros_like
from ._dtypes import float32, float64
from ._elementwise import clip, isfinite, where
from ._fallback import call_numpy
from ._namespace import Axes, apply, tensor_of
from ._searching import searchsorted
from ._shapes import atleast_1d, concat, moveaxis, pad
from ._statistics import diff
from ._tensor import Tensor, shape_of
from ._types import astype, result_type

__all__ = ["convolve", "correlate", "gradient", "interp", "polyval", "trapezoid"]

# A filter of up to this length is a sum of shifted slices, which needs only halos from other ranks.
_LONGEST_STENCIL = 32


def gradient(f: Any, /, *spacings: Any, axis: Axes = None, edge_order: int = 1) -> Any:
    """Central differences along each dimension, and one-sided ones at the ends.

    >>> print(ts.gradient([1, 4, 9], 2.0))
    [1.5 2.  2.5]
    """
    if edge_order != 1 or any(map(np.ndim, spacings)):
        return call_numpy(np.gradient, f, *spacings, axis=axis, edge_order=edge_order)
    f = tensor_of(f)
    f = f if f.dtype.kind in "fc" else f.astype(float64)
    axes = range(f.ndim) if axis is None else shape_of(axis)
    if len(spacings) not in (0, 1, len(axes)):
        raise TypeError(f"{len(axes)} dimensions cannot have {len(spacings)} spacings")
    slopes = []
    for dim, step in zip(axes, (spacings or (1.0,)) * len(axes), strict=False):
        rows = moveaxis(f, dim, 0)
        if len(rows) < 2:
            raise ValueError(f"a gradient needs two elements along dimension {dim}")
        changes = rows[1:2] - rows[:1], (rows[2:] - rows[:-2]) / 2, rows[-1:] - rows[-2:-1]
        slopes.append(
            (concat([moveaxis(each, 0, dim) for each in changes], dim) / step).astype(f.dtype)
        )
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def trapezoid(y: Any, /, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Tensor:
    """The integral along a dimension by the trapezoidal rule, of samples at `x` or `dx` apart.

    >>> print(ts.trapezoid([1, 2, 3]))
    4.0
    """
    rows = moveaxis(y, axis, -1)
    if x is not None:
        dx = diff(x if np.ndim(x) == 1 else moveaxis(x, axis, -1))
    return apply("sum", dx * (rows[..., 1:] + rows[..., :-1]) / 2.0, axis=-1)


def interp(
    x: Any, /, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    """Interpolates linearly between the values `fp` at the increasing points `xp`.

    >>> print(ts.interp([0.5, 3], [0, 2], [10, 20]))
    [12.5 20. ]
    """
    if period is not None or np.ndim(xp) != 1 or np.shape(xp) != np.shape(fp) or len(xp) < 2:
        return call_numpy(np.interp, x, xp, fp, left, right, period)
    x, xp, fp = (each.astype(result_type(each, float64)) for each in map(tensor_of, (x, xp, fp)))
    below = clip(searchsorted(xp, x, "right") - 1, 0, len(xp) - 2)
    start, value, slope = xp[below], fp[below], (diff(fp) / diff(xp))[below]
    value = where((x == start) & ~isfinite(slope), value, slope * (x - start) + value)
    value = where(x == xp[-1], fp[-1], value)
    value = where(x < xp[0], fp[0] if left is None else left, value)
    return where(x > xp[-1], fp[-1] if right is None else right, value)[()]


def polyval(p: Any, x: Any, /) -> Any:
    """A polynomial, whose coefficients start from the highest power.

    >>> print(ts.polyval([1, 0, -1], [2, 3]))
    [3 8]
    """
    x = tensor_of(x)
    value = zeros_like(x)
    for coefficient in tensor_of(p):
        value = value * x + coefficient
    return value


def convolve(a: Any, v: Any, /, mode: str = "full") -> Tensor:
    """The convolution of two vectors. `mode` is "full", "same" or "valid".

    >>> print(ts.convolve([1, 2, 3], [1, 1]))
    [1 3 5 3]
    """
    short, long = sorted((atleast_1d(v), atleast_1d(a)), key=len)
    if short.ndim > 1 or long.ndim > 1 or not short.size:
        raise ValueError(f"the shapes {np.shape(a)} and {np.shape(v)} are not both of vectors")
    taps = len(short)
    widths = {"full": taps - 1, "same": (taps // 2, (taps - 1) // 2), "valid": 0}
    if mode not in widths:
        raise ValueError(f'mode must be "full", "same" or "valid", not {mode!r}')
    dtype = result_type(long, short)
    if dtype.kind == "f" and dtype.itemsize < 4:
        return astype(convolve(long.astype(float32), short.astype(float32), mode), dtype)
    padded, weights = pad(long, widths[mode]), short[::-1]
    count = len(padded) - taps + 1
    is_inside = pad(ones(len(long), bool), widths[mode])

    def terms(window: Any, weight: Tensor) -> Tensor:
        """A weight that is not finite must not meet the padding."""
        return apply("where", is_inside[window], padded[window] * weight, False)

    if taps > _LONGEST_STENCIL:
        rows = terms(arange(count)[:, None] + arange(taps), weights)
        return apply("sum", rows, axis=1, dtype=rows.dtype)
    return functools.reduce(
        operator.add, (terms(slice(tap, tap + count), weights[tap]) for tap in range(taps))
    )


def correlate(a: Any, v: Any, /, mode: str = "valid") -> Tensor:
    """`convolve`, with `v` reversed and conjugated.

    >>> print(ts.correlate([1, 2, 4], [-1, 1]))
    [1 2]
    """
    a, v = tensor_of(a), tensor_of(v).conj()
    # NumPy centres "same" from the other end when the second vector is the longer.
    return convolve(a, v[::-1], mode) if len(a) >= len(v) else convolve(v, a[::-1], mode)[::-1]
