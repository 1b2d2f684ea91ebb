"""The functions that move elements. Those that give views in NumPy do so here."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._namespace import Axes, Axis, apply, tensor_of
from ._tensor import Shape, Tensor, asarray, shape_of

__all__ = [
    "append", "array_split", "atleast_1d", "atleast_2d", "broadcast_arrays", "broadcast_to",
    "column_stack", "concat", "concatenate", "diagonal", "dstack", "expand_dims", "flip",
    "fliplr", "flipud", "hstack", "matrix_transpose", "moveaxis", "pad", "permute_dims", "ravel",
    "repeat", "reshape", "roll", "rot90", "split", "squeeze", "stack", "swapaxes", "transpose",
    "unstack", "vstack",
]  # fmt: skip


def reshape(x: Any, /, shape: Shape, *, copy: bool | None = None) -> Tensor:
    """The same elements, in row-major order, in a shape of which one extent may be -1.

    >>> ts.reshape(ts.arange(4), (2, -1)).tolist()
    [[0, 1], [2, 3]]
    """
    result = apply("reshape", x, shape=shape_of(shape))
    if copy is False and result.size and not result._is_view:
        raise ValueError(f"this tensor cannot take the shape {result.shape} without a copy")
    return asarray(result, copy=True) if copy else result


def ravel(x: Any, /) -> Tensor:
    """All the elements, as a vector.

    >>> print(ts.ravel([[1, 2], [3, 4]]))
    [1 2 3 4]
    """
    return apply("ravel", x)


def permute_dims(x: Any, /, axes: Axes = None) -> Tensor:
    """Dimension d of the result is `axes[d]` of `x`. By default the dimensions are reversed.

    >>> ts.permute_dims(ts.zeros((1, 2, 3)), (2, 0, 1)).shape
    (3, 1, 2)
    """
    return apply("permute_dims", x, axes=axes)


def matrix_transpose(x: Any, /) -> Tensor:
    """Swaps the last two dimensions.

    >>> ts.matrix_transpose(ts.zeros((1, 2, 3))).shape
    (1, 3, 2)
    """
    return apply("swapaxes", x)


def swapaxes(x: Any, /, axis1: int, axis2: int) -> Tensor:
    """Swaps two dimensions.

    >>> ts.swapaxes(ts.zeros((1, 2, 3)), 0, 2).shape
    (3, 2, 1)
    """
    return apply("swapaxes", x, axes=(axis1, axis2))


def moveaxis(x: Any, /, source: Shape, destination: Shape) -> Tensor:
    """Moves some dimensions. The others keep their order.

    >>> ts.moveaxis(ts.zeros((1, 2, 3)), 0, -1).shape
    (2, 3, 1)
    """
    return apply("moveaxis", x, axes=shape_of(source), destination=shape_of(destination))


def diagonal(x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The diagonals of two dimensions, as the last dimension.

    >>> print(ts.diagonal([[1, 2], [3, 4]]))
    [1 4]
    """
    return apply("diagonal", x, offset=offset, axes=(axis1, axis2))


def expand_dims(x: Any, /, axis: Shape = 0) -> Tensor:
    """Adds dimensions of extent 1, at these places of the result.

    >>> ts.expand_dims(ts.zeros(2), axis=-1).shape
    (2, 1)
    """
    return apply("expand_dims", x, axes=axis)


def squeeze(x: Any, /, axis: Axes = None) -> Tensor:
    """Removes dimensions of extent 1, by default all.

    >>> ts.squeeze(ts.zeros((1, 2, 1)), 0).shape
    (2, 1)
    """
    return apply("squeeze", x, axes=axis)


def flip(x: Any, /, axis: Axes = None) -> Tensor:
    """Reverses dimensions, by default all.

    >>> print(ts.flip(ts.arange(3)))
    [2 1 0]
    """
    return apply("flip", x, axes=axis)


def flipud(x: Any, /) -> Tensor:
    """Reverses the first dimension.

    >>> ts.flipud([[1, 2], [3, 4]]).tolist()
    [[3, 4], [1, 2]]
    """
    return flip(x, 0)


def fliplr(x: Any, /) -> Tensor:
    """Reverses the second dimension.

    >>> ts.fliplr([[1, 2], [3, 4]]).tolist()
    [[2, 1], [4, 3]]
    """
    return flip(x, 1)


def rot90(x: Any, /, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Tensor:
    """Turns by `k` right angles, from the first of the two dimensions towards the second.

    >>> ts.rot90([[1, 2], [3, 4]]).tolist()
    [[2, 4], [1, 3]]
    """
    turned: Tensor = flip(flip(x, axes), axes)
    for _ in range(k % 4):
        turned = swapaxes(flip(turned, axes[1]), *axes)
    return turned


def broadcast_to(x: Any, /, shape: Shape) -> Tensor:
    """A read-only view that repeats `x` to fill a shape.

    >>> ts.broadcast_to([1, 2], (2, 2)).tolist()
    [[1, 2], [1, 2]]
    """
    return apply("broadcast_to", x, shape=shape_of(shape))


def broadcast_arrays(*arrays: Any) -> list[Tensor]:
    """Each tensor, broadcast to their common shape.

    >>> [each.shape for each in ts.broadcast_arrays(ts.zeros((2, 1)), ts.zeros(3))]
    [(2, 3), (2, 3)]
    """
    tensors = [tensor_of(each) for each in arrays]
    shape = np.broadcast_shapes(*(each.shape for each in tensors))
    return [broadcast_to(each, shape) for each in tensors]


def concat(arrays: Sequence[Any], /, axis: Axis = 0) -> Tensor:
    """Joins tensors along a dimension. With None, they are flattened first.

    >>> print(ts.concat([ts.arange(2), [7]]))
    [0 1 7]
    """
    return apply("concat", *arrays, axis=axis)


def stack(arrays: Sequence[Any], /, axis: int = 0) -> Tensor:
    """Joins tensors of one shape along a new dimension.

    >>> ts.stack([[1, 2], [3, 4]], axis=1).tolist()
    [[1, 3], [2, 4]]
    """
    return apply("stack", *arrays, axis=axis)


def append(x: Any, values: Any, /, axis: Axis = None) -> Tensor:
    """`concat` of two tensors, which are by default flattened.

    >>> print(ts.append([1, 2], 3))
    [1 2 3]
    """
    return concat([tensor_of(x), tensor_of(values)], axis)


def _at_least(dims: int, arrays: Sequence[Any]) -> list[Tensor]:
    return [x[(None,) * (dims - x.ndim) + (...,)] for x in map(tensor_of, arrays)]


def atleast_1d(*arrays: Any) -> Any:
    """A view of each tensor, in which a number is a vector.

    >>> print(ts.atleast_1d(7))
    [7]
    """
    views = tuple(_at_least(1, arrays))
    return views[0] if len(views) == 1 else views


def atleast_2d(*arrays: Any) -> Any:
    """A view of each tensor, in which a number or a vector is a matrix of one row.

    >>> print(ts.atleast_2d([7, 8]))
    [[7 8]]
    """
    views = tuple(_at_least(2, arrays))
    return views[0] if len(views) == 1 else views


def hstack(arrays: Sequence[Any], /) -> Tensor:
    """Joins vectors end to end, and other tensors along their second dimension.

    >>> print(ts.hstack([[1, 2], 3]))
    [1 2 3]
    """
    tensors = _at_least(1, arrays)
    return concat(tensors, 1 if tensors and tensors[0].ndim > 1 else 0)


def vstack(arrays: Sequence[Any], /) -> Tensor:
    """Joins tensors along their first dimension. A vector is one row.

    >>> ts.vstack([[1, 2], [3, 4]]).tolist()
    [[1, 2], [3, 4]]
    """
    return concat(_at_least(2, arrays))


def dstack(arrays: Sequence[Any], /) -> Tensor:
    """Joins tensors along their third dimension.

    >>> ts.dstack([[1, 2], [3, 4]]).tolist()
    [[[1, 3], [2, 4]]]
    """
    return concat([x[..., None] if x.ndim == 2 else x for x in _at_least(2, arrays)], 2)


def column_stack(arrays: Sequence[Any], /) -> Tensor:
    """Joins matrices side by side. A vector is one column.

    >>> ts.column_stack([[1, 2], [3, 4]]).tolist()
    [[1, 3], [2, 4]]
    """
    return concat([x.reshape(-1, 1) if x.ndim < 2 else x for x in map(tensor_of, arrays)], 1)


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """A view for each index of a dimension.

    >>> [each.tolist() for each in ts.unstack([[1, 2], [3, 4]], axis=1)]
    [[1, 3], [2, 4]]
    """
    rows = moveaxis(x, axis, 0)
    return tuple(rows[i, ...] for i in range(len(rows)))


def split(x: Any, /, indices_or_sections: Shape, axis: int = 0) -> list[Tensor]:
    """Views of this many equal parts, or of the parts between these indices.

    >>> [each.tolist() for each in ts.split(ts.arange(4), 2)]
    [[0, 1], [2, 3]]
    """
    parts = array_split(x, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise ValueError(f"an extent of {np.shape(x)[axis]} has no {len(parts)} equal parts")
    return parts


def array_split(x: Any, /, indices_or_sections: Shape, axis: int = 0) -> list[Tensor]:
    """`split`, but the first parts may be longer by one.

    >>> [each.tolist() for each in ts.array_split(ts.arange(3), 2)]
    [[0, 1], [2]]
    """
    rows = moveaxis(x, axis, 0)
    cuts = shape_of(indices_or_sections)
    if not np.ndim(indices_or_sections):
        (count,) = cuts
        if count < 1:
            raise ValueError(f"an extent of {len(rows)} has no {count} equal parts")
        size, more = divmod(len(rows), count)
        cuts = tuple(size * part + min(part, more) for part in range(1, count))
    return [moveaxis(rows[a:b], 0, axis) for a, b in itertools.pairwise((0, *cuts, len(rows)))]


def roll(x: Any, /, shift: Shape, axis: Axes = None) -> Tensor:
    """Moves the elements towards higher indices, and those that fall off round to the start.

    >>> print(ts.roll(ts.arange(4), 1))
    [3 0 1 2]
    """
    return apply("roll", x, shift=shape_of(shift), axes=axis)


def repeat(x: Any, /, repeats: Any, axis: Axis = None) -> Tensor:
    """Repeats each element along a dimension, all equally often or each by its own count.

    >>> print(ts.repeat([1, 2], 2), ts.repeat([1, 2], [0, 3]))
    [1 1 2 2] [2 2 2]
    """
    return apply("repeat", x, repeats, axis=axis)


def pad(
    x: Any, /, pad_width: Any, mode: str = "constant", *, constant_values: Any = None
) -> Tensor:
    """Widens each dimension by one width, a pair of widths, or a pair for each dimension.

    `mode` is "constant", "edge", "wrap", "reflect" or "symmetric". `constant_values` is one
    number, by default 0, or a pair.

    >>> print(ts.pad([1, 2, 3], (1, 2), mode="wrap"))
    [3 1 2 3 1 2]
    """
    x = tensor_of(x)
    widths = np.broadcast_to(pad_width, (x.ndim, 2))
    before, after = ([operator.index(width) for width in side] for side in widths.T)
    is_pair = np.iterable(constant_values)
    constants = tuple(constant_values) if is_pair else (constant_values,)
    if any(map(np.iterable, constants)):
        raise ValueError("constant_values must be one number or a pair of numbers")
    return apply("pad", x, *constants, before=before, after=after, mode=mode)


# NumPy's other names.
concatenate, transpose = concat, permute_dims
