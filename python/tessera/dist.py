"""Meshes, tensors that are sharded over them, and collectives."""

from __future__ import annotations

import array
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from . import _core, _dlpack, runtime
from ._dtypes import float64, memory_of
from ._task import origin, point
from ._tensor import ORDERS, Shape, Tensor, copy_of, host_array, in_order, is_foreign, shape_of

__all__ = [
    "Mesh",
    "ShardSpec",
    "all_gather",
    "all_reduce",
    "all_to_all",
    "broadcast",
    "from_local",
    "mesh",
    "origin",
    "point",
    "reduce_scatter",
    "scatter",
    "shard",
    "tensor",
]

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
        handle = self._handle
        for name in sorted(indices):
            handle = _core.mesh_slice(handle, name, indices[name])
        return Mesh._of(handle)

    @staticmethod
    def _of(handle: _core.Mesh) -> Mesh:
        mesh = object.__new__(Mesh)
        sizes = _core.mesh_describe(handle)[1]
        mesh._handle, mesh.axes, mesh.shape = handle, tuple(sizes), tuple(sizes.values())
        return mesh

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mesh):
            return NotImplemented
        return _core.mesh_describe(self._handle) == _core.mesh_describe(other._handle)

    def __hash__(self) -> int:
        return hash((self.axes, self.shape))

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


# ---- Collectives ----


class _Cuts:
    """A tensor's layout, as the mesh axes and the granule of each dimension."""

    def __init__(self, tensor: Tensor, mesh: Mesh | None = None) -> None:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"a collective takes a tensor, not {type(tensor).__name__}")
        self.placement = tensor._placement()
        own = self.placement.mesh and Mesh._of(self.placement.mesh)
        if not (chosen := mesh or own):
            raise ValueError("the tensor has no layout that is known here; give it one with shard")
        self.mesh = chosen
        spec = self.placement.spec if chosen == own else "," * tensor.ndim
        parts = [part.partition(":") for part in spec.split(",")[: tensor.ndim]]
        self.axes = [[axis for axis in part[0].split("+") if axis.strip("*")] for part in parts]
        self.granules = [int(part[2] or 1) for part in parts]

    def named(self, axis: str | Sequence[str] | None) -> tuple[str, ...]:
        names = (
            tuple(a for axes in self.axes for a in axes) if axis is None else _names(axis, "axes")
        )
        for name in names:
            if name not in self.mesh.axes:
                raise ValueError(f"the mesh has no axis {name!r}; it has {self.mesh.axes}")
        return names

    def size(self, axes: Sequence[str]) -> int:
        return math.prod(self.mesh.shape[self.mesh.axes.index(axis)] for axis in axes)

    def dimension(self, axis: str) -> int:
        for dim, axes in enumerate(self.axes):
            if axis in axes:
                return dim
        raise ValueError(f"the layout {self.placement.spec!r} is not split along {axis!r}")

    def remove(self, names: Sequence[str]) -> None:
        self.axes = [[axis for axis in axes if axis not in names] for axes in self.axes]

    def move(self, names: Sequence[str], dim: int) -> None:
        if not -len(self.axes) <= operator.index(dim) < len(self.axes):
            raise IndexError(f"dimension {dim} is out of range for {len(self.axes)} dimensions")
        self.remove(names)
        self.axes[dim] += names

    def lay_out(self, tensor: Tensor) -> Tensor:
        parts = zip(self.axes, self.granules, strict=True)
        spec = ",".join(f"{'+'.join(axes)}:{granule}" if axes else "*" for axes, granule in parts)
        return copy_of(tensor, None, self.mesh, spec=spec, order=self.placement.order)


def all_gather(tensor: Tensor, axis: str | Sequence[str] | None = None) -> Tensor:
    """The same values, no longer split along these mesh axes, by default all.

    >>> t = dist.tensor((4, 6), "dp,tp", dist.mesh(("dp", "tp"), (2, 3)))
    >>> dist.all_gather(t, "tp").layout
    'dp,*'
    """
    cuts = _Cuts(tensor)
    cuts.remove(cuts.named(axis))
    return cuts.lay_out(tensor)


def all_to_all(tensor: Tensor, axis: str, dim: int) -> Tensor:
    """The same values, with a mesh axis splitting the dimension `dim` in place of another.

    >>> dist.all_to_all(dist.tensor((4, 6), "dp,*", dist.mesh("dp", 2)), "dp", 1).layout
    '*,dp'
    """
    cuts = _Cuts(tensor)
    for name in cuts.named(axis):
        cuts.dimension(name)
    cuts.move(cuts.named(axis), dim)
    return cuts.lay_out(tensor)


def broadcast(tensor: Tensor, mesh: Mesh | None = None) -> Tensor:
    """The same values, whole at every point of a mesh, by default the tensor's own.

    >>> dist.broadcast(ts.zeros((4, 6)), dist.mesh("dp", 2))
    Tensor(shape=(4, 6), dtype=float64, layout='*,*')
    """
    cuts = _Cuts(tensor, mesh)
    cuts.remove(cuts.mesh.axes)
    return cuts.lay_out(tensor)


def scatter(tensor: Tensor, axis: str, dim: int = 0, mesh: Mesh | None = None) -> Tensor:
    """The same values, with the dimension `dim` split along an axis of the mesh as well.

    >>> dist.scatter(ts.zeros((4, 6)), "dp", 1, dist.mesh("dp", 2)).layout
    '*,dp'
    """
    cuts = _Cuts(tensor, mesh)
    cuts.move(cuts.named(axis), dim)
    return cuts.lay_out(tensor)


def _combine(tensor: Tensor, cuts: _Cuts, names: Sequence[str], op: str) -> Tensor:
    """Combines the blocks along some mesh axes, and takes those out of `cuts`."""
    if op not in ("sum", "prod", "min", "max", "mean"):
        raise ValueError(f'op must be "sum", "prod", "min", "max" or "mean", not {op!r}')
    if not cuts.placement.is_stated:
        raise ValueError(
            "the result depends on the tensor's layout, and the compiler chose that; state it with "
            "shard"
        )
    for name in names:
        dim = cuts.dimension(name)
        extent, axes = tensor.shape[dim], cuts.axes[dim]
        outer, count = cuts.size(axes[: axes.index(name)]), cuts.size([name])
        if extent % (outer * count * cuts.granules[dim]):
            raise ValueError(
                f"the blocks along {name!r} can be combined only if they are equal, but dimension "
                f"{dim} has {extent} elements for {outer * count} blocks"
            )
        before, after = tensor.shape[:dim], tensor.shape[dim + 1 :]
        blocks = (outer,) * (outer > 1) + (count, extent // (outer * count))
        split = _core.apply("reshape", tensor, shape=(*before, *blocks, *after))
        dtype = tensor.dtype if op in ("sum", "prod") else None
        combined = _core.apply(op, split, axis=dim + (outer > 1), dtype=dtype)
        tensor = _core.apply("reshape", combined, shape=(*before, extent // count, *after))
        cuts.remove([name])
    return tensor


def all_reduce(tensor: Tensor, axis: str | Sequence[str] | None = None, op: str = "sum") -> Tensor:
    """Combines a tensor's blocks along some mesh axes, by default all that split it.

    The result has one block's shape. The layout must be one that you gave, with equal blocks. `op`
    is "sum", "prod", "min", "max" or "mean".

    >>> print(dist.all_reduce(dist.shard([1, 2, 30, 40], "dp", dist.mesh("dp", 2)), "dp"))
    [31 42]
    """
    cuts = _Cuts(tensor)
    return cuts.lay_out(_combine(tensor, cuts, cuts.named(axis), op))


def reduce_scatter(tensor: Tensor, axis: str, op: str = "sum", dim: int | None = None) -> Tensor:
    """As `all_reduce`, but the axis then splits the result's dimension `dim`, by default the same.

    >>> dist.reduce_scatter(dist.shard([1, 2, 30, 40], "dp", dist.mesh("dp", 2)), "dp")
    Tensor(shape=(2,), dtype=int64, layout='dp')
    """
    cuts = _Cuts(tensor)
    names = cuts.named(axis)
    dim = cuts.dimension(names[0]) if dim is None else dim
    combined = _combine(tensor, cuts, names, op)
    cuts.move(names, dim)
    return cuts.lay_out(combined)
