"""Reductions, scans and differences. Floats narrower than f32 are accumulated in f32."""

from __future__ import annotations

import operator
from typing import Any

from ._namespace import Axes, Axis, apply, tensor_of
from ._tensor import Tensor

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "count_nonzero", "cumprod", "cumsum",
    "cumulative_max", "cumulative_min", "cumulative_prod", "cumulative_sum", "diff", "max",
    "mean", "min", "nanmax", "nanmin", "prod", "std", "sum", "var",
]  # fmt: skip


def sum(x: Any, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The sum along some dimensions, by default all. Bools and integers become 64-bit.

    >>> print(ts.sum([[1, 2], [3, 0]], axis=1))
    [3 3]
    """
    return apply("sum", x, axis=axis, dtype=dtype, keepdims=keepdims)


def prod(x: Any, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The product along some dimensions, by default all. Bools and integers become 64-bit.

    >>> print(ts.prod([[1, 2], [3, 0]], axis=1))
    [2 0]
    """
    return apply("prod", x, axis=axis, dtype=dtype, keepdims=keepdims)


def mean(x: Any, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The mean along some dimensions, by default all.

    >>> print(ts.mean([[1, 2], [3, 0]], axis=1))
    [1.5 1.5]
    """
    return apply("mean", x, axis=axis, dtype=dtype, keepdims=keepdims)


def max(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The greatest element along some dimensions, by default all, or NaN if there is one.

    >>> print(ts.max([[1, 2], [3, 0]], axis=1))
    [2 3]
    """
    return apply("max", x, axis=axis, keepdims=keepdims)


def min(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The least element along some dimensions, by default all, or NaN if there is one.

    >>> print(ts.min([[1, 2], [3, 0]], axis=1))
    [1 0]
    """
    return apply("min", x, axis=axis, keepdims=keepdims)


def nanmax(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """`max`, but it passes over NaNs.

    >>> print(ts.nanmax([[1, ts.nan]], axis=1))
    [1.]
    """
    return apply("nanmax", x, axis=axis, keepdims=keepdims)


def nanmin(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """`min`, but it passes over NaNs.

    >>> print(ts.nanmin([[1, ts.nan]], axis=1))
    [1.]
    """
    return apply("nanmin", x, axis=axis, keepdims=keepdims)


def argmax(x: Any, /, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """The first index of the greatest element along a dimension, or in the flattened tensor.

    >>> print(ts.argmax([[1, 2], [3, 0]], axis=1))
    [1 0]
    """
    return apply("argmax", x, axis=axis, keepdims=keepdims)


def argmin(x: Any, /, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """The first index of the least element along a dimension, or in the flattened tensor.

    >>> print(ts.argmin([[1, 2], [3, 0]], axis=1))
    [0 1]
    """
    return apply("argmin", x, axis=axis, keepdims=keepdims)


def any(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether any element is not zero, along some dimensions, by default all.

    >>> print(ts.any([[1, 2], [3, 0]], axis=1))
    [ True  True]
    """
    return apply("any", x, axis=axis, keepdims=keepdims)


def all(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether no element is zero, along some dimensions, by default all.

    >>> print(ts.all([[1, 2], [3, 0]], axis=1))
    [ True False]
    """
    return apply("all", x, axis=axis, keepdims=keepdims)


def count_nonzero(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are not zero, along some dimensions, by default all.

    >>> print(ts.count_nonzero([[1, 2], [3, 0]], axis=1))
    [2 1]
    """
    return apply("count_nonzero", x, axis=axis, keepdims=keepdims)


def var(
    x: Any,
    /,
    axis: Axes = None,
    dtype: Any = None,
    *,
    correction: float = 0.0,
    ddof: float = 0,
    keepdims: bool = False,
) -> Tensor:
    """The variance. The divisor is the count less `correction`, or NumPy's `ddof`.

    >>> print(ts.var([1, 3]), ts.var([1, 3], correction=1))
    1.0 2.0
    """
    return apply("var", x, axis=axis, dtype=dtype, correction=correction or ddof, keepdims=keepdims)


def std(
    x: Any,
    /,
    axis: Axes = None,
    dtype: Any = None,
    *,
    correction: float = 0.0,
    ddof: float = 0,
    keepdims: bool = False,
) -> Tensor:
    """The standard deviation. The divisor is the count less `correction`, or NumPy's `ddof`.

    >>> print(ts.std([1, 3]), ts.std([1, 3], correction=1))
    1.0 1.4142135623730951
    """
    return apply("std", x, axis=axis, dtype=dtype, correction=correction or ddof, keepdims=keepdims)


def cumulative_sum(
    x: Any, /, *, axis: Axis = None, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """The running sums along a dimension, which only a vector may leave out.

    >>> print(ts.cumulative_sum([1, 2, 3], include_initial=True))
    [0 1 3 6]
    """
    return apply("cumulative_sum", x, axis=axis, dtype=dtype, include_initial=include_initial)


def cumsum(x: Any, /, axis: Axis = None, dtype: Any = None) -> Tensor:
    """`cumulative_sum`, but with no axis it flattens the tensor.

    >>> print(ts.cumsum([[1, 2], [3, 4]]))
    [ 1  3  6 10]
    """
    return cumulative_sum(tensor_of(x).ravel() if axis is None else x, axis=axis, dtype=dtype)


def cumulative_prod(
    x: Any, /, *, axis: Axis = None, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """The running products along a dimension, which only a vector may leave out.

    >>> print(ts.cumulative_prod([1, 2, 3], include_initial=True))
    [1 1 2 6]
    """
    return apply("cumulative_prod", x, axis=axis, dtype=dtype, include_initial=include_initial)


def cumprod(x: Any, /, axis: Axis = None, dtype: Any = None) -> Tensor:
    """`cumulative_prod`, but with no axis it flattens the tensor.

    >>> print(ts.cumprod([[1, 2], [3, 4]]))
    [ 1  2  6 24]
    """
    return cumulative_prod(tensor_of(x).ravel() if axis is None else x, axis=axis, dtype=dtype)


def cumulative_max(x: Any, /, *, axis: Axis = None) -> Tensor:
    """The greatest element so far along a dimension, which only a vector may leave out.

    >>> print(ts.cumulative_max([2, 1, 3]))
    [2 2 3]
    """
    return apply("cumulative_max", x, axis=axis)


def cumulative_min(x: Any, /, *, axis: Axis = None) -> Tensor:
    """The least element so far along a dimension, which only a vector may leave out.

    >>> print(ts.cumulative_min([2, 1, 3]))
    [2 1 1]
    """
    return apply("cumulative_min", x, axis=axis)


def diff(x: Any, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    """The differences of neighbours along a dimension, taken `n` times.

    >>> print(ts.diff([1, 4, 9], prepend=0))
    [1 3 5]
    """
    if operator.index(n) == 0:
        return tensor_of(x)
    return apply("diff", x, prepend, append, n=n, axis=axis)


# NumPy's other names.
amax, amin = max, min
