"""Products. f32 is never rounded to TF32, and narrower floats are accumulated in f32."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ._namespace import apply, tensor_of
from ._tensor import Tensor, shape_of

__all__ = [
    "cross", "dot", "einsum", "inner", "matmul", "outer", "tensordot", "trace", "vdot", "vecdot",
]  # fmt: skip


def matmul(x1: Any, x2: Any, /, *, out: Tensor | None = None) -> Tensor:
    """`x1 @ x2`: the products of the matrices in the last two dimensions.

    >>> print(ts.matmul([[1, 2], [3, 4]], [1, 1]))
    [3 7]
    """
    return apply("matmul", x1, x2, out=out)


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """The dot products along a dimension, with `x1` conjugated.

    >>> print(ts.vecdot([[1, 2], [3, 4]], [1, 1]))
    [3 7]
    """
    return apply("vecdot", x1, x2, axis=axis)


def tensordot(x1: Any, x2: Any, /, axes: Any = 2) -> Tensor:
    """Sums over this many last dimensions of `x1` and first of `x2`, or over two lists of them.

    >>> ts.tensordot(ts.ones((2, 3)), ts.ones((3, 4)), axes=1).shape
    (2, 4)
    """
    axes = axes if np.iterable(axes) else operator.index(axes)
    if isinstance(axes, int) and axes < 0:
        raise ValueError(f"tensordot cannot sum over {axes} dimensions")
    first, second = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    return apply("tensordot", x1, x2, axes=shape_of(first), other_axes=shape_of(second))


def dot(x1: Any, x2: Any, /) -> Tensor:
    """Sums over the last dimension of `x1`, and the last but one of `x2` or its only one.

    >>> print(ts.dot([1, 2], [3, 4]))
    11
    """
    a, b = tensor_of(x1), tensor_of(x2)
    if not a.ndim or not b.ndim:
        return a * b
    return a @ b if b.ndim < 3 else tensordot(a, b, (-1, -2))


def inner(x1: Any, x2: Any, /) -> Tensor:
    """Sums over the last dimension of both.

    >>> print(ts.inner([[1, 2], [3, 4]], [1, 1]))
    [3 7]
    """
    a, b = tensor_of(x1), tensor_of(x2)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


def vdot(x1: Any, x2: Any, /) -> Tensor:
    """`vecdot` of all the elements.

    >>> print(ts.vdot([[1, 2], [3, 4]], [1, 1, 1, 1]))
    10
    """
    return vecdot(apply("ravel", x1), apply("ravel", x2))


def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """The cross products of vectors of three elements.

    >>> print(ts.cross([1, 0, 0], [0, 1, 0]))
    [0 0 1]
    """
    return apply("cross", x1, x2, axis=axis)


def outer(x1: Any, x2: Any, /) -> Tensor:
    """The product of each element of `x1` with each of `x2`.

    >>> ts.outer([1, 2], [3, 4]).tolist()
    [[3, 4], [6, 8]]
    """
    return apply("reshape", x1, shape=(-1, 1)) * apply("reshape", x2, shape=(-1,))


def trace(x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
    """The sums along the diagonals of two dimensions.

    >>> print(ts.trace([[1, 2], [3, 4]]))
    5
    """
    diagonals = apply("diagonal", x, offset=offset, axes=(axis1, axis2))
    return apply("sum", diagonals, axis=-1, dtype=dtype)


def einsum(subscripts: str, /, *operands: Any, dtype: Any = None, optimize: Any = True) -> Tensor:
    """A sum of products in Einstein's notation, of up to 64 tensors.

    It always multiplies first the pair whose product is smallest, whatever `optimize` says. With
    one tensor and no sum, the result is a view.

    >>> print(ts.einsum("ij,j->i", [[1, 2], [3, 4]], [1, 1]))
    [3 7]
    """
    if not isinstance(subscripts, str):
        raise TypeError('einsum takes its subscripts first, as a string such as "ij,j->i"')
    given, arrow, kept = subscripts.partition("->")
    letters = [letter for letter in given if letter.isalpha()]
    sums = not {*letters} <= {*kept} if arrow else len({*letters}) < len(letters)
    if len(operands) == 1 and dtype is None and letters and not sums:
        return apply("einsum_view", *operands, subscripts=subscripts)
    return apply("einsum", *operands, subscripts=subscripts, dtype=dtype)
