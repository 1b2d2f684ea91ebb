"""Meshes, and tensors that are sharded over them."""

from __future__ import annotations

import array
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from . import _core, _dlpack, runtime
from ._dtypes import float64, memory_of
from ._task import origin, point
from ._tensor import ORDERS, Shape, Tensor, copy_of, host_array, in_order, is_foreign, shape_of

__all__ = ["Mesh", "ShardSpec", "from_local", "mesh", "origin", "point", "shard", "tensor"]

_DIMENSIONS = {"row": 0, "col": 1}


def _names(axes: Iterable[str | int], what: str) -> tuple[Any, ...]:
    return (axes,) if isinstance(axes, str) else in_order(axes, what)


class Mesh:
    """A grid of points with named axes. Any mesh runs on any number of ranks.

    With no shape, it has a point for each of `devices`, or else for each rank, and is as square as
    it can be. `devices` are the ranks to spread it over; in a job that lacks some, all are used.

    >>> dist.mesh(axes=("dp", "tp"), devices=range(8))
    Mesh(axes=('dp', 'tp'), shape=(4, 2))
    """

    axes: tuple[str, ...]
    shape: tuple[int, ...]
    _handle: _core.Mesh

    def __init__(
        self,
        axes: str | Sequence[str],
        shape: Shape | None = None,
        *,
        devices: Iterable[int] | None = None,
    ) -> None:
        self.axes = _names(axes, "a mesh's axes")
        ranks = () if devices is None else in_order(map(operator.index, devices), "devices")
        if devices is not None and (not ranks or min(ranks) < 0 or len(set(ranks)) < len(ranks)):
            raise ValueError("devices must be one or more different numbers, none negative")
        if shape is None:
            shape = _core.mesh_balance(len(ranks) or runtime.rank_count(), len(self.axes))
        self.shape = shape_of(shape)
        if len(self.shape) != len(self.axes):
            raise ValueError(f"a mesh needs 1 to 8 axes, each with a size: {axes} and {shape}")
        if ranks and max(ranks) >= runtime.rank_count():
            ranks = ()
        self._handle = _core.mesh_create(self.axes, self.shape, array.array("i", ranks).tobytes())

    def slice(self, axis: str | None = None, index: int = 0, /, **indices: int) -> Mesh:
        """The mesh of the other axes where these have the given indices, on those points' ranks.

        >>> stages = dist.mesh(("pp", "tp"), (4, 2))
        >>> stages.slice(pp=3), stages.slice("tp", 0)
        (Mesh(axes=('tp',), shape=(2,)), Mesh(axes=('pp',), shape=(4,)))
        """
        if axis is not None:
            indices[axis] = index
        part = object.__new__(Mesh)
        part._handle = self._handle
        for name in sorted(indices):
            part._handle = _core.mesh_slice(part._handle, name, indices[name])
        kept = [a for a, name in enumerate(self.axes) if name not in indices]
        part.axes = tuple(self.axes[a] for a in kept)
        part.shape = tuple(self.shape[a] for a in kept)
        return part

    def __repr__(self) -> str:
        return f"Mesh(axes={self.axes}, shape={self.shape})"


mesh = Mesh


class ShardSpec:
    """Which mesh axis splits which dimension, and the order of the elements in each shard.

    A dimension is "row", "col" or its number. The order is "row", "col" or "blocked". Where a
    layout is wanted, a string with an axis or `*` for each dimension also serves.

    >>> str(ShardSpec(partition=("col",), mesh_axes=("tp",), order="col"))
    '*,tp'
    """

    def __init__(
        self,
        partition: str | Sequence[str | int] = (),
        mesh_axes: str | Sequence[str] = (),
        order: str = "row",
    ) -> None:
        self.partition = _names(partition, "partition")
        self.mesh_axes = _names(mesh_axes, "mesh_axes")
        self.order = order
        if len(self.partition) != len(self.mesh_axes):
            raise ValueError(f"give one mesh axis for each of {self.partition}, not {mesh_axes}")
        if order not in ORDERS:
            raise ValueError(f'the order must be "row", "col" or "blocked", not {order!r}')
        self._dims = [_DIMENSIONS.get(dim, dim) for dim in self.partition]
        for dim in self._dims:
            if dim not in range(8):
                raise ValueError(f'a dimension is "row", "col" or 0 to 7, not {dim!r}')

    def __str__(self) -> str:
        axes: list[list[str]] = [[] for _ in range(max(self._dims, default=-1) + 1)]
        for dim, axis in zip(self._dims, self.mesh_axes, strict=True):
            axes[dim].append(axis)
        return ",".join("+".join(names) or "*" for names in axes)

    def __repr__(self) -> str:
        return f"ShardSpec({self.partition}, {self.mesh_axes}, order={self.order!r})"


Layout = ShardSpec | str


def layout_options(layout: Layout | None, mesh: Mesh | None) -> dict[str, Any]:
    """The keywords that give Tensor._make this layout."""
    if not isinstance(layout, Layout | None):
        raise TypeError(f'a layout is a ShardSpec or a string such as "dp,*", not {layout!r}')
    if not isinstance(mesh, Mesh | None):
        raise TypeError(f"expected a mesh, not {mesh!r}")
    order = ORDERS[layout.order] if isinstance(layout, ShardSpec) else 0
    return {"mesh": mesh, "spec": str(layout or ""), "order": order}


def tensor(
    shape: Shape, layout: Layout, mesh: Mesh, dtype: Any = None, *, name: str | None = None
) -> Tensor:
    """A sharded tensor of zeros, by default of float64. Shards may be uneven or empty.

    >>> dist.tensor((10, 4), "dp,*", dist.mesh("dp", 3), dtype="f32")
    Tensor(shape=(10, 4), dtype=float32, layout='dp,*')
    """
    dtype = float64 if dtype is None else dtype
    return Tensor._make(
        dtype=dtype, shape=shape_of(shape), name=name, **layout_options(layout, mesh)
    )


def shard(
    values: Any, layout: Layout, mesh: Mesh, dtype: Any = None, *, name: str | None = None
) -> Tensor:
    """A sharded copy of a tensor, or of an array that every rank gives alike.

    >>> t = dist.shard(np.arange(5), "dp", dist.mesh("dp", 2))
    >>> print(t, t.parts().shape)
    [0 1 2 3 4] (3,)
    """
    return copy_of(values, dtype, name=name, **layout_options(layout, mesh))


def from_local(
    part: Any, layout: Layout | None = None, mesh: Mesh | None = None, *, name: str | None = None
) -> Tensor:
    """A tensor with a copy of each rank's own part. Parts may differ in length, or be empty.

    If the mesh has a point for each rank, rank r gives the block of point r. Otherwise the layout
    must split one dimension by all axes, and the parts are joined along it in the order of ranks.
    By default that is the first dimension, over a mesh with the one axis "ranks".

    >>> rows = np.full((ts.runtime.rank() + 2, 3), ts.runtime.rank())
    >>> dist.from_local(rows)
    Tensor(shape=(2, 3), dtype=int64, layout='ranks,*')
    """
    mesh = Mesh("ranks") if mesh is None else mesh
    options = layout_options("+".join(mesh.axes) if layout is None else layout, mesh)
    if is_foreign(part):
        return Tensor._make(local=_dlpack.borrow(part), name=name, **options)
    values = host_array(part)
    values = np.ascontiguousarray(values) if values.ndim > 4 else values
    return Tensor._make(local=memory_of(values), name=name, **options)
