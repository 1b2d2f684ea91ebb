"""Tensors."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import _core, _dlpack, runtime
from ._dtypes import Array, DType, dtype_of, dtypes_by_code, float64, memory_of
from ._methods import Methods, check_device

if TYPE_CHECKING:
    from .dist import Mesh

Shape = int | Sequence[int]
ORDERS = {"row": 1, "col": 2, "blocked": 4}  # as in tsr_order


def join_axes(axes: str | Sequence[str]) -> str:
    """Mesh axes, as the C library takes them."""
    return axes if isinstance(axes, str) else ",".join(in_order(axes, "the axes"))


def in_order(items: Any, what: str) -> tuple[Any, ...]:
    if isinstance(items, set | frozenset):
        raise TypeError(f"{what} cannot be a set, whose order differs between ranks; use a tuple")
    return tuple(items)


def shape_of(shape: Shape) -> tuple[int, ...]:
    if type(shape) is int:
        return (shape,)
    extents = in_order(shape, "a shape") if np.iterable(shape) else (shape,)
    return tuple(map(operator.index, extents))


class Placement(NamedTuple):
    """As tsr_array_layout."""

    mesh: _core.Mesh | None
    spec: str
    order: int
    is_stated: bool
    folded: int
    form: bytes


class Tensor(Methods, _core.Tensor):
    """An array of 0 to 8 dimensions, whose elements may be spread over the ranks.

    `np.asarray` takes a snapshot of it. Every rank must do so, unless it `is_replicated`.

    >>> t = ts.asarray([[1.5, 2], [3, 4]], dtype=ts.float32)
    >>> t.shape, t.dtype, t.ndim, t.size
    ((2, 2), tessera.float32, 2, 4)
    >>> np.asarray(t).tolist()
    [[1.5, 2.0], [3.0, 4.0]]
    """

    __slots__ = ("__weakref__",)

    @classmethod
    def _make(cls, mesh: Mesh | None = None, dtype: Any = None, **options: Any) -> Tensor:
        code = 0 if dtype is None else dtype_of(dtype).code
        return cls._create(mesh=mesh._handle if mesh else None, dtype=code, **options)

    def _placement(self, *, compute: bool = True) -> Placement:
        return Placement(*self._find_layout(compute))

    @property
    def _form(self) -> bytes:
        return self._placement(compute=self.ndim > 4).form

    @property
    def _folded(self) -> int:
        return self._placement().folded if self.ndim > 4 else 0

    @property
    def mesh(self) -> Mesh | None:
        """The mesh of its layout. Asking computes the tensor, so every rank must ask."""
        from .dist import Mesh

        handle = self._placement().mesh
        return None if handle is None else Mesh._of(handle)

    @property
    def layout(self) -> str:
        """The mesh axes that split each dimension, as in "dp,*". It is found as `mesh` is."""
        return self._placement().spec

    @property
    def order(self) -> str:
        """The order of the elements in each shard: "row", "col" or "blocked"."""
        return {order: name for name, order in ORDERS.items()}[self._placement().order]

    def parts(
        self, *axes: str | Sequence[str], halo: Shape = 0, periodic: bool = False
    ) -> _core.Parts:
        """Gives each point of a launch its shard along these mesh axes, by default all.

        `halo` widens the shards, for reading. It is a width for each dimension, or one width for
        the dimensions that are split. It ends at the tensor's edges, unless it is `periodic`.

        >>> t = dist.tensor((8, 6), "x,y", dist.mesh(("x", "y"), (4, 2)))
        >>> t.parts().shape, t.parts("x").shape, t.parts("x", halo=1).halo
        ((2, 3), (2, 6), (1, 1))
        """
        if isinstance(halo, Sequence):
            widths = shape_of(halo)
        else:
            split = self.layout.split(",")[: self.ndim]
            widths = tuple(0 if part == "*" else shape_of(halo)[0] for part in split)
        names = ",".join(map(join_axes, axes))
        return _core.Parts(self, names, widths if any(widths) else None, periodic and any(widths))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("np.asarray copies a tensor; np.from_dlpack shares its memory")
        values = np.empty(self.shape, self.dtype.numpy)
        self._read(memory_of(values))
        return values if dtype is None else values.astype(dtype, copy=False)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        versioned = max_version is not None and max_version[0] >= 1
        return _dlpack.export(self, stream, versioned, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.device_of(self)

    def copy(self) -> Tensor:
        """A tensor of its own with the same values."""
        if self._is_scalar:
            return self[()]
        small: Tensor | None = _core.small_copy(self)
        return self._create(source=self) if small is None else small

    def __complex__(self) -> complex:
        return complex(self.item())

    def __trunc__(self) -> int:
        return int(self)

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    __hash__ = None  # type: ignore[assignment]

    def __str__(self) -> str:
        return str(self.__array__())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __repr__(self) -> str:
        """It reads nothing, so that a debugger or a traceback on one rank can call it."""
        placement = self._placement(compute=False)
        layout = f", layout={placement.spec!r}" if placement.mesh else ""
        return f"Tensor(shape={self.shape}, dtype={self.dtype.name}{layout})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.__array__(), self.dtype)

    def __deepcopy__(self, memo: Any = None) -> Tensor:
        return self if self._is_number else asarray(self, copy=True)

    __copy__ = __deepcopy__


def _unpickle(values: Array, dtype: DType) -> Tensor:
    return asarray(values, dtype=dtype)


def host_array(values: Any, dtype: Any = None) -> Array:
    """An aligned NumPy array, of the type unless that is one which only the C library knows."""
    wanted = None if dtype is None else dtype_of(dtype)
    array = np.asarray(values, None if wanted is None or wanted.is_narrow else wanted.numpy)
    dtype_of(array.dtype)
    if array.dtype.isnative and array.flags.aligned:
        whole = all(stride % array.itemsize == 0 for stride in array.strides)
        return array if whole else array.copy()
    return array.astype(array.dtype.newbyteorder("="))


def is_foreign(values: Any) -> bool:
    """Whether this is an array of PyTorch, JAX, CuPy or the like."""
    return hasattr(values, "__dlpack__") and not isinstance(values, np.ndarray | Tensor)


def _has_tensor(values: Sequence[Any]) -> bool:
    kinds = set(map(type, values))
    nests = not kinds.isdisjoint((list, tuple))
    return Tensor in kinds or (
        nests and any(isinstance(row, list | tuple) and _has_tensor(row) for row in values)
    )


def copy_of(values: Any, dtype: Any, mesh: Mesh | None, **options: Any) -> Tensor:
    """A new tensor, from anything that `asarray` takes."""
    if dtype is None and mesh is None and not any(options.values()):
        is_plain = type(values) in (list, tuple) and not _has_tensor(values)
        values = np.asarray(values) if is_plain else values
        small: Tensor | None = _core.small_copy(values)
        if small is not None:
            return small
    if is_foreign(values):
        memory = _dlpack.borrow(values)
        if memory.on_gpu:
            values = Tensor._share(memory)
        elif dtype is None or dtype_of(dtype).code == memory.dtype:
            return Tensor._make(mesh, values=memory, **options)
        else:
            values = Tensor._make(values=memory)
    if isinstance(values, Tensor):
        return Tensor._make(mesh, dtype, source=values, **options)
    if isinstance(values, list | tuple) and _has_tensor(values):
        rows = [asarray(row, dtype)[None] for row in values]
        return Tensor._make(mesh, source=_core.apply("concat", *rows, axis=0), **options)
    return Tensor._make(mesh, dtype, values=memory_of(host_array(values, dtype)), **options)


def zeros(
    shape: Shape, dtype: Any = None, *, device: Any = None, name: str | None = None
) -> Tensor:
    """A tensor of zeros, by default of float64. It takes memory only where it is used.

    >>> print(ts.zeros((2, 3), dtype=ts.int32))
    [[0 0 0]
     [0 0 0]]
    """
    check_device(device)
    extents, dtype = shape_of(shape), float64 if dtype is None else dtype_of(dtype)
    small: Tensor | None = None if name else _core.small_zeros(extents, dtype.code)
    return Tensor._make(None, dtype, shape=extents, name=name) if small is None else small


def asarray(
    values: Any,
    /,
    dtype: Any = None,
    *,
    device: Any = None,
    copy: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """A tensor with a copy of an array, a number or nested lists, which every rank gives alike.

    A tensor is returned as it is, unless it is a scalar, `copy` is true or the type differs. With
    `copy=False`, the result shares the array's memory, as `from_dlpack` does.

    >>> a = np.arange(3)
    >>> t = ts.asarray(a, dtype=ts.bf16)
    >>> a[0] = 7
    >>> print(t)
    [0. 1. 2.]
    """
    check_device(device)
    if copy is False:
        can_share = isinstance(values, Tensor) or (
            hasattr(values, "__dlpack__") and runtime.rank_count() == 1
        )
        shared = from_dlpack(values, copy=False) if can_share else None
        if shared is None or (dtype is not None and dtype_of(dtype) is not shared.dtype):
            raise ValueError("copy=False needs an array of the same type, and a job of one rank")
        return shared
    if not isinstance(values, Tensor):
        return copy_of(values, dtype, None, name=name)
    if not (copy or values._is_scalar) and (dtype is None or dtype_of(dtype) is values.dtype):
        return values
    return copy_of(values, dtype, None, name=name)


def from_dlpack(array: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor that shares the memory of an array of NumPy, PyTorch, JAX or CuPy.

    A launch on it has finished with that memory when it returns. On several ranks, the result is
    a copy.

    >>> a = np.zeros(3)
    >>> t = ts.from_dlpack(a)
    >>> a[1] = 5
    >>> print(t)
    [0. 5. 0.]
    """
    check_device(device)
    if isinstance(array, Tensor):
        return asarray(array, copy=True) if copy else array
    if not hasattr(array, "__dlpack__"):
        raise TypeError(f"{type(array).__name__} is not an array that supports DLPack")
    if not copy and runtime.rank_count() == 1:
        return Tensor._share(_dlpack.borrow(array))
    if copy is False:
        raise BufferError("on several ranks, a tensor cannot share one rank's memory")
    return copy_of(array, None, None)


def _to_tensor(values: Any) -> Any:
    """An operand that is neither a tensor nor exactly one of Python's numbers."""
    kinds = np.ndarray, np.generic, list, tuple, range, int, float, complex
    return asarray(values) if isinstance(values, kinds) else NotImplemented


_core.set_package(Tensor, dtypes_by_code(), dtype_of, _to_tensor, np.bool_, np.ndarray, np.generic)
