"""NumPy's statistics that are built from reductions and sorting."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from . import _statistics as statistics
from ._creation import diag
from ._dtypes import float32, float64
from ._elementwise import clip, isnan, sqrt, where
from ._fallback import call_numpy
from ._methods import snapshots
from ._namespace import Axes, apply, tensor_of
from ._searching import bincount, searchsorted, sort
from ._shapes import atleast_2d, concat, expand_dims, moveaxis, stack
from ._tensor import Tensor, asarray, shape_of
from ._types import result_type

__all__ = [
    "average", "corrcoef", "cov", "histogram", "median", "nanmean", "nanstd", "nansum", "nanvar",
    "percentile", "ptp", "quantile",
]  # fmt: skip


def ptp(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The greatest element less the least.

    >>> print(ts.ptp([4, 1, 9]))
    8
    """
    x = tensor_of(x)
    return apply("subtract", x.max(axis, keepdims=keepdims), x.min(axis, keepdims=keepdims))


def average(x: Any, /, axis: Axes = None, weights: Any = None, *, keepdims: bool = False) -> Tensor:
    """The weighted mean. The weights have the shape of `x`, or are a vector along `axis`.

    >>> print(ts.average([1, 4], weights=[2, 1]))
    2.0
    """
    if weights is None:
        return statistics.mean(x, axis, keepdims=keepdims)
    x, weights = tensor_of(x), tensor_of(weights)
    if weights.shape != x.shape:
        if not isinstance(axis, int) or weights.shape != (x.shape[axis],):
            raise ValueError(f"weights of shape {weights.shape} do not suit {x.shape} along {axis}")
        weights = moveaxis(weights[(...,) + (None,) * (x.ndim - 1)], 0, axis)
    if x.dtype.kind in "biu":
        x = x.astype(float64)
    dtype = result_type(x, weights)
    weights = weights.astype(result_type(dtype, float32))
    total, weight = (statistics.sum(y, axis, keepdims=keepdims) for y in (x * weights, weights))
    return apply("astype", total / weight, dtype=dtype)


# ---- Passing over NaNs ----


def nansum(x: Any, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """`sum`, but it passes over NaNs.

    >>> print(ts.nansum([1, ts.nan, 3]))
    4.0
    """
    x = tensor_of(x)
    return statistics.sum(where(isnan(x), False, x), axis, dtype, keepdims=keepdims)


def _nan_quotient(x: Tensor, terms: Tensor, axis: Axes, ddof: float, keepdims: bool) -> Tensor:
    """The sum of the terms where `x` is a number, over their count less `ddof`."""
    is_number = ~isnan(x)
    dtype = terms.dtype if terms.dtype.kind in "fc" else float64
    wide = dtype if dtype.itemsize >= 4 else "float32"
    total = statistics.sum(where(is_number, terms, False), axis, wide, keepdims=keepdims)
    count = statistics.sum(is_number, axis, keepdims=keepdims) - ddof
    return apply("astype", where(count > 0, total / count, math.nan), dtype=dtype)[()]


def nanmean(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """`mean`, but it passes over NaNs.

    >>> print(ts.nanmean([1, ts.nan, 3]))
    2.0
    """
    x = tensor_of(x)
    return _nan_quotient(x, x, axis, 0, keepdims)


def nanvar(x: Any, /, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    """`var`, but it passes over NaNs.

    >>> print(ts.nanvar([1, ts.nan, 5]))
    4.0
    """
    x = tensor_of(x)
    deviations = where(isnan(x), False, x - nanmean(x, axis, keepdims=True))
    return _nan_quotient(x, abs(deviations) ** 2, axis, ddof, keepdims)


def nanstd(x: Any, /, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    """`std`, but it passes over NaNs.

    >>> print(ts.nanstd([1, ts.nan, 5]))
    2.0
    """
    return apply("sqrt", nanvar(x, axis, ddof=ddof, keepdims=keepdims))


# ---- Order statistics ----


def _sorted_rows(x: Tensor, axis: Axes) -> tuple[Tensor, tuple[int, ...]]:
    """Sorts the elements of some dimensions along a new first one. Also returns the dimensions."""
    axes = tuple(range(x.ndim)) if axis is None else shape_of(axis)
    rows = moveaxis(x, axes, range(len(axes)))
    count = math.prod(rows.shape[: len(axes)])
    if not count:
        raise ValueError("a median or a quantile needs at least one element")
    return sort(rows.reshape(count, *rows.shape[len(axes) :]), 0), axes


def median(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The middle element along some dimensions, by default all, or the mean of the middle two.

    >>> print(ts.median([4, 1, 2, 9]))
    3.0
    """
    rows, axes = _sorted_rows(tensor_of(x), axis)
    middle = statistics.mean(rows[(len(rows) - 1) // 2 : len(rows) // 2 + 1], axis=0)
    middle = where(isnan(rows[-1]), math.nan, middle)
    return expand_dims(middle, axes) if keepdims else middle[()]


def quantile(
    x: Any, /, q: Any, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Any:
    """The values below which the fractions `q` of the elements lie. `q`'s dimensions come first.

    >>> print(ts.quantile([1, 2, 3, 4, 5], [0.25, 0.625]))
    [2.  3.5]
    """
    fractions = np.asarray(snapshots("quantile", q), float)
    if method != "linear" or not fractions.size:
        return call_numpy(np.quantile, x, q, axis, method=method, keepdims=keepdims)
    if not np.all((fractions >= 0) & (fractions <= 1)):
        raise ValueError("a quantile is from 0 to 1, and a percentile from 0 to 100")
    x = tensor_of(x)
    keeps_type = x.dtype.kind == "f" and isinstance(q, int | float)
    rows, axes = _sorted_rows(x, axis)
    values = []
    for place in map(float, fractions.ravel() * (len(rows) - 1)):
        below, above = (
            rows[index].astype(x.dtype if keeps_type else float64)
            for index in (int(place), min(int(place) + 1, len(rows) - 1))
        )
        nearer, distance = (below, place % 1) if place % 1 < 0.5 else (above, place % 1 - 1)
        value = where(isnan(rows[-1]), math.nan, nearer + (above - below) * distance)
        values.append(expand_dims(value, axes) if keepdims else value)
    return stack(values).reshape(fractions.shape + values[0].shape)[()]


def percentile(
    x: Any, /, q: Any, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Any:
    """`quantile`, with `q` in hundredths.

    >>> print(ts.percentile([1, 2, 3, 4, 5], 25))
    2.0
    """
    hundredths = q if isinstance(q, int | float) else np.asarray(snapshots("percentile", q))
    return quantile(x, hundredths / 100, axis, method=method, keepdims=keepdims)


def histogram(
    x: Any,
    /,
    bins: Any = 10,
    range: tuple[float, float] | None = None,
    density: bool | None = False,
    weights: Any = None,
) -> Any:
    """The count in each bin, and the bins' edges. The last bin includes its upper edge.

    `bins` is a number of equal bins, or the edges. Under `jit`, a number needs a `range`.

    >>> print(*ts.histogram([0, 1, 1, 4], 2))
    [3 1] [0. 2. 4.]
    """
    x = tensor_of(x)
    if isinstance(bins, str) or not x.size:
        return call_numpy(np.histogram, x, bins, range, density, weights)
    if weights is not None and np.shape(weights) != x.shape:
        raise ValueError(f"weights of shape {np.shape(weights)} do not suit {x.shape}")
    needs_ends = range is None and not np.ndim(bins)
    ends = np.asarray(stack([x.min(), x.max()])) if needs_ends else np.empty(0, x.dtype)
    edges = asarray(np.histogram_bin_edges(ends, np.asarray(bins)[()], range))
    values, count = x.ravel(), len(edges) - 1

    # The elements that are outside all the bins go to one more.
    is_inside = (values >= edges[0]) & (values <= edges[-1])
    places = where(is_inside, searchsorted(edges[1:-1], values, "right"), count)
    weights = None if weights is None else tensor_of(weights).ravel()
    counts = bincount(places, weights, length=count + 1)[:count]
    counts = counts.astype(counts.dtype if weights is None else weights.dtype)
    return counts / statistics.diff(edges).astype(
        float64
    ) / counts.sum() if density else counts, edges


# ---- Covariance ----


def cov(
    x: Any, /, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None
) -> Tensor:
    """The covariances of the rows of `x` and `y`, or with `rowvar=False` of their columns.

    >>> ts.cov([0, 1, 2], [2, 1, 0]).tolist()
    [[1.0, -1.0], [-1.0, 1.0]]
    """
    given = [tensor_of(each) for each in (x, y) if each is not None]
    if any(each.ndim > 2 for each in given):
        raise ValueError("cov needs vectors or matrices")
    rows = concat([atleast_2d(each if rowvar else each.T) for each in given])
    rows = rows.astype("complex128" if rows.dtype.kind == "c" else float64)
    rows = rows - rows.mean(1, keepdims=True)
    count = max(rows.shape[1] - (int(not bias) if ddof is None else ddof), 0)
    return apply("squeeze", rows @ rows.T.conj() / float(count))


def corrcoef(x: Any, /, y: Any = None, rowvar: bool = True) -> Tensor:
    """`cov`, divided by the standard deviations.

    >>> ts.corrcoef([0, 1, 2], [4, 2, 0]).tolist()
    [[1.0, -1.0], [-1.0, 1.0]]
    """
    matrix = cov(x, y, rowvar)
    if not matrix.ndim:
        return apply("divide", matrix, matrix)
    deviations = sqrt(diag(matrix).real)
    matrix = matrix / deviations[:, None] / deviations
    return matrix if matrix.dtype.kind == "c" else clip(matrix, -1, 1)
