"""Linear algebra, as in NumPy and the array API standard.

The last two dimensions of an operand are a matrix, and the others a batch. Integers become f64.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _core, _products, _shapes
from ._fallback import find_in_numpy
from ._namespace import Axes, apply, apply_for_all, tensor_of
from ._products import cross, matmul, tensordot, vecdot
from ._shapes import matrix_transpose
from ._tensor import Tensor

__all__ = [
    "LinAlgError",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eigh",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]


class LinAlgError(np.linalg.LinAlgError, ValueError):
    """A matrix does not suit an operation, as when it is singular."""


class TaskLinAlgError(_core.TaskError, LinAlgError):
    """The same, when it is found only as the operation runs."""


_core.set_matrix_error(TaskLinAlgError)


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def _factor(name: str, *operands: Any, **options: Any) -> tuple[Tensor, ...]:
    """Applies an operation whose mistakes are a LinAlgError."""
    try:
        return apply_for_all(name, *operands, **options)
    except ValueError as error:
        raise LinAlgError(*error.args) from None


def _is_upper(triangle: str) -> bool:
    if triangle.upper() not in ("L", "U"):
        raise ValueError(f'UPLO must be "L" or "U", not {triangle!r}')
    return triangle.upper() == "U"


def cholesky(x: Any, /, *, upper: bool = False) -> Tensor:
    """The lower factor of a positive definite matrix, or the upper. It reads only that triangle.

    >>> ts.linalg.cholesky([[4, 2], [2, 2]]).tolist()
    [[2.0, 0.0], [1.0, 1.0]]
    """
    return _factor("cholesky", x, upper=upper)[0]


def solve(x1: Any, x2: Any, /) -> Tensor:
    """The `x` for which `x1 @ x` is `x2`. `x2` is a vector only if it has one dimension.

    >>> print(ts.linalg.solve([[2, 0], [1, 1]], [2, 3]))
    [1. 2.]
    """
    return _factor("solve", x1, x2)[0]


def solve_triangular(
    x1: Any, x2: Any, /, *, lower: bool = False, unit_diagonal: bool = False
) -> Tensor:
    """As `solve`, for the upper or the lower triangle of `x1`.

    >>> print(ts.linalg.solve_triangular([[2, 9], [1, 1]], [2, 3], lower=True))
    [1. 2.]
    """
    return _factor("solve_triangular", x1, x2, lower=lower, unit_diagonal=unit_diagonal)[0]


def inv(x: Any, /) -> Tensor:
    """The inverse of a matrix.

    >>> ts.linalg.inv([[1, 0], [1, 2]]).tolist()
    [[1.0, 0.0], [-0.5, 0.5]]
    """
    return _factor("inv", x)[0]


def det(x: Any, /) -> Tensor:
    """The determinant.

    >>> print(ts.linalg.det([[0, 2], [3, 0]]))
    -6.0
    """
    return _factor("det", x)[0]


def slogdet(x: Any, /) -> SlogdetResult:
    """The sign of the determinant, and the logarithm of its magnitude.

    >>> print(*ts.linalg.slogdet([[0, 1], [1, 0]]))
    -1.0 0.0
    """
    return SlogdetResult(*_factor("slogdet", x))


def eigh(x: Any, /, UPLO: str = "L") -> EighResult:
    """The ascending eigenvalues of a Hermitian matrix, and its eigenvectors as columns.

    It reads only the lower triangle, or with "U" the upper.

    >>> print(ts.linalg.eigh([[2, 0], [0, 1]]).eigenvalues)
    [1. 2.]
    """
    return EighResult(*_factor("eigh", x, upper=_is_upper(UPLO)))


def eigvalsh(x: Any, /, UPLO: str = "L") -> Tensor:
    """Only the eigenvalues of `eigh`.

    >>> print(ts.linalg.eigvalsh([[2, 0], [0, 1]]))
    [1. 2.]
    """
    return _factor("eigvalsh", x, upper=_is_upper(UPLO))[0]


def qr(x: Any, /, mode: str = "reduced") -> QRResult:
    """Orthonormal columns and an upper triangle whose product is `x`. "complete" makes Q square.

    >>> [factor.shape for factor in ts.linalg.qr(ts.ones((5, 2)))]
    [(5, 2), (2, 2)]
    """
    return QRResult(*_factor("qr", x, mode=mode))


def svd(x: Any, /, full_matrices: bool = True) -> SVDResult:
    """The singular value decomposition, with the values in descending order.

    >>> [factor.shape for factor in ts.linalg.svd(ts.ones((5, 2)), full_matrices=False)]
    [(5, 2), (2,), (2, 2)]
    """
    return SVDResult(*_factor("svd", x, full_matrices=full_matrices))


def svdvals(x: Any, /) -> Tensor:
    """Only the singular values of `svd`.

    >>> print(ts.linalg.svdvals([[1, 0], [0, -2]]))
    [2. 1.]
    """
    return _factor("svdvals", x)[0]


def pinv(x: Any, /, *, rtol: Any = None) -> Tensor:
    """The pseudo-inverse. It drops the singular values that `matrix_rank` does not count.

    >>> ts.linalg.pinv([[2, 0], [0, 0]]).tolist()
    [[0.5, 0.0], [0.0, 0.0]]
    """
    return _factor("pinv", x, rtol)[0]


def matrix_rank(x: Any, /, *, rtol: Any = None) -> Tensor:
    """How many singular values exceed `rtol` times the greatest.

    By default, `rtol` is the longer side times the type's epsilon.

    >>> print(ts.linalg.matrix_rank([[1, 2], [2, 4]]))
    1
    """
    return _factor("matrix_rank", x, rtol)[0]


def matrix_power(x: Any, n: int, /) -> Tensor:
    """The product of `n` copies of a matrix, or of its inverse if `n` is negative.

    >>> ts.linalg.matrix_power([[1, 1], [1, 0]], 5).tolist()
    [[8, 5], [5, 3]]
    """
    return _factor("matrix_power", x, n=operator.index(n))[0]


def outer(x1: Any, x2: Any, /) -> Tensor:
    """The product of each element of one vector with each of another.

    >>> ts.linalg.outer([1, 2], [3, 4]).tolist()
    [[3, 4], [6, 8]]
    """
    x1, x2 = tensor_of(x1), tensor_of(x2)
    if x1.ndim != 1 or x2.ndim != 1:
        raise ValueError(f"outer needs two vectors, not shapes {x1.shape} and {x2.shape}")
    return _products.outer(x1, x2)


def diagonal(x: Any, /, *, offset: int = 0) -> Tensor:
    """A view of the diagonals of the last two dimensions.

    >>> print(ts.linalg.diagonal([[1, 2], [3, 4]]))
    [1 4]
    """
    return _shapes.diagonal(x, offset, -2, -1)


def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Tensor:
    """The sums along the diagonals of the last two dimensions.

    >>> print(ts.linalg.trace([[1, 2], [3, 4]]))
    5
    """
    return _products.trace(x, offset, -2, -1, dtype)


def vector_norm(x: Any, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """The norm of any order, over some axes or all.

    >>> print(ts.linalg.vector_norm([3, 4]))
    5.0
    """
    return apply("vector_norm", x, axis=axis, keepdims=keepdims, ord=ord)


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: float | str | None = "fro") -> Tensor:
    """The norm of matrices. `ord` is "fro", "nuc", or 1, 2 or infinity with either sign.

    >>> print(ts.linalg.matrix_norm([[1, 2], [3, 4]], ord=1))
    6.0
    """
    return apply("matrix_norm", x, keepdims=keepdims, ord=ord)


def norm(x: Any, /, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """A vector's norm along one axis, or a matrix's along two. By default, that of all elements.

    >>> print(ts.linalg.norm([[3, 0], [0, 4]]))
    5.0
    """
    x = tensor_of(x)
    axes = range(x.ndim) if axis is None else axis if isinstance(axis, Sequence) else [axis]
    if (ord is None and axis is None) or len(axes) == 1:
        return apply("vector_norm", x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError(f"a norm is over one axis or two, not {len(axes)}")
    norms = matrix_norm(_shapes.moveaxis(x, axes, (-2, -1)), keepdims=keepdims, ord=ord)
    return _shapes.moveaxis(norms, (-2, -1), axes) if keepdims else norms


def __getattr__(name: str) -> Any:
    return find_in_numpy(np.linalg, name)
