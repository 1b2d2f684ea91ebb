"""Taking elements, sorting, searching and sets.

Where the shape of a result depends on the data, the call waits for it, and cannot be traced.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ._namespace import Axis, apply, apply_for_all, tensor_of
from ._tensor import Tensor

__all__ = [
    "argsort", "argwhere", "bincount", "flatnonzero", "index_add", "isin", "nonzero",
    "searchsorted", "sort", "take", "take_along_axis", "unique", "unique_all", "unique_counts",
    "unique_inverse", "unique_values",
]  # fmt: skip


def take(x: Any, /, indices: Any, axis: Axis = None) -> Tensor:
    """The elements at these indices of a dimension, or of the flattened tensor.

    >>> print(ts.take([5, 6, 7], [2, -3]))
    [7 5]
    """
    return apply("take", x, indices, axis=axis)


def take_along_axis(x: Any, /, indices: Any, axis: Axis = -1) -> Tensor:
    """`take`, with other indices for each place in the other dimensions.

    >>> ts.take_along_axis([[1, 2], [3, 4]], [[1], [0]]).tolist()
    [[2], [3]]
    """
    return apply("take_along_axis", x, indices, axis=axis)


def index_add(x: Any, /, indices: Any, values: Any, axis: int = 0) -> Tensor:
    """A copy of `x`, with the values added at these indices of a dimension. Repeats all count.

    >>> print(ts.index_add(ts.zeros(3), [0, 2, 0], [1, 2, 4]))
    [5. 0. 2.]
    """
    return apply("index_add", x, indices, values, axis=axis)


def sort(
    x: Any, /, axis: Axis = -1, kind: Any = None, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """Sorts along a dimension. NaNs count as greatest.

    >>> print(ts.sort([2, 3, 1]))
    [1 2 3]
    """
    return apply("sort", x, axis=axis, descending=descending)


def argsort(
    x: Any, /, axis: Axis = -1, kind: Any = None, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """The indices that sort along a dimension. Equal elements always keep their order.

    >>> print(ts.argsort([2, 3, 1]))
    [2 0 1]
    """
    return apply("argsort", x, axis=axis, descending=descending)


def searchsorted(x1: Any, x2: Any, /, side: str = "left", sorter: Any = None) -> Tensor:
    """Where each element of `x2` belongs in the sorted vector `x1`.

    >>> print(ts.searchsorted([1, 3, 5], [3, 4]))
    [1 2]
    """
    return apply("searchsorted", x1, x2, sorter, side=side)


def isin(x: Any, values: Any, /, *, invert: bool = False) -> Tensor:
    """Whether each element is one of the values.

    >>> print(ts.isin([1, 2, 3], [3, 1]))
    [ True False  True]
    """
    x, values = tensor_of(x), sort(apply("ravel", values))
    if not values.size:
        return apply("full", invert, shape=x.shape)
    nearest = values[searchsorted(values[:-1], x)]
    return apply("not_equal" if invert else "equal", nearest, x)


def nonzero(x: Any, /) -> tuple[Tensor, ...]:
    """For each dimension, the indices of the elements that are not zero.

    >>> print(*ts.nonzero([[0, 7], [7, 7]]))
    [0 1 1] [1 0 1]
    """
    return apply_for_all("nonzero", x)


def flatnonzero(x: Any, /) -> Tensor:
    """The indices of the elements that are not zero, in the flattened tensor.

    >>> print(ts.flatnonzero([[0, 7], [7, 7]]))
    [1 2 3]
    """
    return nonzero(tensor_of(x).ravel())[0]


def argwhere(x: Any, /) -> Tensor:
    """A row of indices for each element that is not zero.

    >>> ts.argwhere([[0, 7], [7, 0]]).tolist()
    [[0, 1], [1, 0]]
    """
    return apply("stack", *nonzero(x), axis=1)


def bincount(
    x: Any, /, weights: Any = None, minlength: int = 0, *, length: int | None = None
) -> Tensor:
    """How often each natural number occurs, or the sum of its weights.

    With a `length`, which must exceed every number, the call does not wait and can be traced.

    >>> print(ts.bincount([2, 0, 2]))
    [1 0 2]
    """
    return apply("bincount", x, weights, minlength=minlength, length=length)


class UniqueAllResult(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCountsResult(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverseResult(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def unique_all(x: Any, /) -> UniqueAllResult:
    """The distinct values in order, where each first occurs, which each element is, and counts.

    >>> print(*ts.unique_all([7, 5, 7]))
    [5 7] [1 0] [1 0 1] [1 2]
    """
    return UniqueAllResult(*apply_for_all("unique_all", x))


def unique_counts(x: Any, /) -> UniqueCountsResult:
    """The distinct values in order, and how often each occurs.

    >>> print(*ts.unique_counts([7, 5, 7]))
    [5 7] [1 2]
    """
    found = unique_all(x)
    return UniqueCountsResult(found.values, found.counts)


def unique_inverse(x: Any, /) -> UniqueInverseResult:
    """The distinct values in order, and which of them each element is.

    >>> print(*ts.unique_inverse([7, 5, 7]))
    [5 7] [1 0 1]
    """
    found = unique_all(x)
    return UniqueInverseResult(found.values, found.inverse_indices)


def unique_values(x: Any, /) -> Tensor:
    """The distinct values in order. Each NaN is distinct.

    >>> print(ts.unique_values([7, 5, 7]))
    [5 7]
    """
    return unique_all(x).values


def unique(
    x: Any, /, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    """NumPy's form of `unique_all`, in which all NaNs are one value.

    >>> print(ts.unique([ts.nan, 5, ts.nan]))
    [ 5. nan]
    """
    wanted = (True, return_index, return_inverse, return_counts)
    found = apply_for_all("unique_all", x, equal_nan=True)
    results = tuple(each for each, is_wanted in zip(found, wanted, strict=True) if is_wanted)
    return results if len(results) > 1 else results[0]
