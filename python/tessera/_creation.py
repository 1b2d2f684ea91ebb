"""The functions that make tensors. They store nothing until their result is needed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from . import _core
from ._dtypes import float64, int64
from ._methods import check_device
from ._namespace import apply, tensor_of
from ._tensor import Shape, Tensor, asarray, shape_of

__all__ = [
    "arange", "array", "asanyarray", "ascontiguousarray", "copy", "copyto", "diag", "empty",
    "empty_like", "eye", "fill_diagonal", "fromfunction", "full", "full_like", "identity",
    "indices", "linspace", "meshgrid", "mgrid", "ogrid", "ones", "ones_like", "tril", "triu",
    "zeros_like",
]  # fmt: skip


def array(values: Any, /, dtype: Any = None, *, copy: bool | None = True, ndmin: int = 0) -> Tensor:
    """`asarray`, but it copies a tensor too.

    >>> print(ts.array([1, 2], ndmin=2))
    [[1 2]]
    """
    made = asarray(values, dtype, copy=copy)
    return made[(None,) * (ndmin - made.ndim)] if made.ndim < ndmin else made


def copy(x: Any, /) -> Tensor:
    """A tensor of its own with the same values.

    >>> print(ts.copy(ts.arange(2)))
    [0 1]
    """
    return asarray(x, copy=True)


def full(shape: Shape, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Tensor:
    """A tensor that has one value everywhere.

    >>> print(ts.full((2,), 7))
    [7 7]
    """
    check_device(device)
    return apply("full", fill_value, shape=shape_of(shape), dtype=dtype)


def ones(shape: Shape, dtype: Any = None, *, device: Any = None) -> Tensor:
    """A tensor of ones, by default of float64.

    >>> print(ts.ones(2))
    [1. 1.]
    """
    return full(shape, 1, float64 if dtype is None else dtype, device=device)


def empty(shape: Shape, dtype: Any = None, *, device: Any = None) -> Tensor:
    """A tensor that is to be assigned. Until then it has zeros.

    >>> ts.empty((2, 3)).shape
    (2, 3)
    """
    return full(shape, 0, float64 if dtype is None else dtype, device=device)


def full_like(x: Any, /, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Tensor:
    """`full`, with the shape of `x` and by default its type.

    Outside `jit`, it also has the layout of `x`, if that is split and is one that you gave.

    >>> print(ts.full_like(ts.zeros(2), 7))
    [7. 7.]
    """
    x = tensor_of(x)
    made = full(x.shape, fill_value, x.dtype if dtype is None else dtype, device=device)
    like = None if x._is_on_host or _core.is_tracing() else x._placement(compute=False)
    if not like or not like.is_stated or not like.spec.strip("*,"):
        return made
    return Tensor._create(mesh=like.mesh, spec=like.spec, order=like.order, source=made)


def zeros_like(x: Any, /, dtype: Any = None, *, device: Any = None) -> Tensor:
    """Zeros, with the shape of `x` and by default its type.

    >>> print(ts.zeros_like(ts.arange(2)))
    [0 0]
    """
    return full_like(x, 0, dtype, device=device)


def ones_like(x: Any, /, dtype: Any = None, *, device: Any = None) -> Tensor:
    """Ones, with the shape of `x` and by default its type.

    >>> print(ts.ones_like(ts.arange(2)))
    [1 1]
    """
    return full_like(x, 1, dtype, device=device)


def empty_like(x: Any, /, dtype: Any = None, *, device: Any = None) -> Tensor:
    """`empty`, with the shape of `x` and by default its type.

    >>> ts.empty_like(ts.arange(2)).dtype
    tessera.int64
    """
    return full_like(x, 0, dtype, device=device)


def arange(
    start: Any, /, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None
) -> Tensor:
    """The numbers from `start` up to but not including `stop`. One bound alone is `stop`.

    >>> print(ts.arange(3), ts.arange(1, 0, -0.5))
    [0 1 2] [1.  0.5]
    """
    check_device(device)
    return apply("arange", *((0, start) if stop is None else (start, stop)), step, dtype=dtype)


def linspace(
    start: Any,
    stop: Any,
    /,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: Any = None,
    device: Any = None,
) -> Tensor:
    """`num` evenly spaced numbers.

    >>> print(ts.linspace(0, 1, 3))
    [0.  0.5 1. ]
    """
    check_device(device)
    return apply("linspace", start, stop, num=shape_of(num)[0], endpoint=endpoint, dtype=dtype)


def eye(
    n_rows: int, n_cols: int | None = None, /, k: int = 0, dtype: Any = None, *, device: Any = None
) -> Tensor:
    """A matrix with ones on the diagonal that is `k` above the main one.

    >>> ts.eye(2, k=1).tolist()
    [[0.0, 1.0], [0.0, 0.0]]
    """
    check_device(device)
    shape = n_rows, n_rows if n_cols is None else n_cols
    return apply("eye", shape=shape, k=max(-shape[0], min(k, shape[1])), dtype=dtype)


def identity(n: int, dtype: Any = None) -> Tensor:
    """The identity matrix.

    >>> ts.identity(2).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    return eye(n, dtype=dtype)


def tril(x: Any, /, k: int = 0) -> Tensor:
    """Each matrix, with zeros above diagonal `k`.

    >>> ts.tril([[1, 2], [3, 4]]).tolist()
    [[1, 0], [3, 4]]
    """
    return apply("tril", x, k=k)


def triu(x: Any, /, k: int = 0) -> Tensor:
    """Each matrix, with zeros below diagonal `k`.

    >>> ts.triu([[1, 2], [3, 4]]).tolist()
    [[1, 2], [0, 4]]
    """
    return apply("triu", x, k=k)


def diag(x: Any, /, k: int = 0) -> Tensor:
    """Diagonal `k` of a matrix, or the matrix that has a vector there.

    >>> ts.diag([1, 2]).tolist(), ts.diag([[1, 2], [3, 4]]).tolist()
    ([[1, 0], [0, 2]], [1, 4])
    """
    x = tensor_of(x)
    if x.ndim not in (1, 2):
        raise ValueError(f"diag needs a vector or a matrix, not the shape {x.shape}")
    if x.ndim == 2:
        return apply("diagonal", x, offset=k)
    columns = apply("pad", x, before=max(k, 0), after=max(-k, 0))
    return apply("where", eye(columns.size, k=k, dtype=bool), columns, False)


def meshgrid(*arrays: Any, indexing: str = "xy", sparse: bool = False) -> list[Tensor]:
    """Each vector, spread over the grid that they span. "xy" swaps the first two dimensions.

    >>> [each.tolist() for each in ts.meshgrid([1, 2], [3])]
    [[[1, 2]], [[3, 3]]]
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f'indexing must be "xy" or "ij", not {indexing!r}')
    dims = list(range(len(arrays)))
    if indexing == "xy":
        dims[:2] = dims[:2][::-1]
    vectors = [
        apply("reshape", each, shape=[-1 if d == dim else 1 for d in range(len(dims))])
        for each, dim in zip(arrays, dims, strict=True)
    ]
    shape = [vectors[dim].size for dim in dims]
    return [full(each.shape if sparse else shape, each) for each in vectors]


def _grids(vectors: Any, is_sparse: bool) -> Any:
    grids = meshgrid(*vectors, indexing="ij", sparse=is_sparse)
    return tuple(grids) if is_sparse else apply("stack", *grids, axis=0)


def indices(shape: Shape, dtype: Any = int64, sparse: bool = False) -> Any:
    """For each dimension, the index of every element. They are stacked, unless `sparse`.

    >>> ts.indices((1, 2)).tolist()
    [[[0, 0]], [[0, 1]]]
    """
    return _grids([arange(extent).astype(dtype) for extent in shape_of(shape)], sparse)


def fromfunction(function: Callable[..., Any], shape: Shape, *, dtype: Any = float64) -> Any:
    """Calls a function once, with the indices of all the elements.

    >>> ts.fromfunction(lambda i, j: i + 10 * j, (2, 2)).tolist()
    [[0.0, 10.0], [1.0, 11.0]]
    """
    return function(*indices(shape, dtype))


class _Grid:
    """A grid with a slice for each dimension. An imaginary step is a number of points.

    >>> ts.mgrid[0:2, 0:1:3j].shape, [each.shape for each in ts.ogrid[0:2, 0:3]]
    ((2, 2, 3), [(2, 1), (1, 3)])
    """

    def __init__(self, *, is_sparse: bool) -> None:
        self._is_sparse = is_sparse

    def __getitem__(self, slices: Any) -> Any:
        vectors: Any = np.ogrid[slices]
        return asarray(vectors) if isinstance(slices, slice) else _grids(vectors, self._is_sparse)


mgrid, ogrid = _Grid(is_sparse=False), _Grid(is_sparse=True)

# ---- Assigning ----


def copyto(target: Any, source: Any, /, *, where: Any = True) -> None:
    """Assigns the elements for which `where` holds.

    >>> ts.copyto(x := ts.zeros(2), 7, where=[False, True])
    >>> print(x)
    [0. 7.]
    """
    if not np.can_cast(tensor_of(source).dtype, target.dtype, "same_kind") and not (
        isinstance(source, int) and target.dtype.kind == "u"
    ):
        raise TypeError(f"cannot assign {tensor_of(source).dtype.name} to {target.dtype.name}")
    target[...] = source if where is True else apply("where", where, source, target)


def fill_diagonal(x: Any, value: Any, /) -> None:
    """Assigns a number or a vector to a matrix's diagonal.

    >>> ts.fill_diagonal(x := ts.zeros((2, 2)), 7)
    >>> x.tolist()
    [[7.0, 0.0], [0.0, 7.0]]
    """
    if not isinstance(x, Tensor):
        np.fill_diagonal(x, value)
    elif x.ndim == 2:
        apply("diagonal", x)[...] = value
    else:
        raise ValueError(f"fill_diagonal needs a matrix, not the shape {x.shape}")


# Every tensor is row-major.
asanyarray = ascontiguousarray = asarray
