"""The names that only kernels use: tile, tshared, cp_async, tbarrier and op."""

from __future__ import annotations

import builtins
import dataclasses
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import _core
from .._dtypes import float32
from .._tensor import Tensor, asarray, shape_of
from .values import Memory, Tile, builder, constants, length_of, load, operator_code

Index = Tile | int
Operand = Tile | int | float
Mask = Tile | None
Fold = str | None  # "sum", "prod", "min" or "max"


@dataclasses.dataclass(frozen=True, eq=False)
class Loop:
    """What a `for` statement of a kernel runs over. Only the compiler can iterate it."""

    def __iter__(self) -> Iterator[Any]:
        raise TypeError(
            "a grid, or a range that is not constant, must directly follow `for ... in`"
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Grid(Loop):
    extents: tuple[Index, ...]
    steps: tuple[int, ...]
    gives_tuples: bool
    warps: int
    cluster: int


@dataclasses.dataclass(frozen=True, eq=False)
class Range(Loop):
    start: Index
    stop: Index
    step: Index
    stages: int = 0


def _indices(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


class TileNamespace:
    """The operations on tiles. It is also the array standard's function `tile`.

    >>> np.asarray(ts.tile(ts.asarray([1, 2]), (2,))).tolist()
    [1, 2, 1, 2]
    """

    def __call__(self, x: Any, repetitions: Any, /) -> Any:
        """Repeats a tile, or a tensor."""
        if not isinstance(x, Tile):
            return _core.apply("tile", x, shape=shape_of(repetitions))
        counts = constants(repetitions)
        dims = max(len(counts), x.ndim)
        padded = [((1,) * dims + each)[len(each) :] for each in (counts, x.shape)]
        pairs = list(zip(*padded, strict=True))
        for axis, (count, extent) in enumerate(pairs):
            before = tuple(n * length for n, length in pairs[:axis])
            after = tuple(length for _, length in pairs[axis + 1 :])
            rows, rest = int(np.prod(before)), extent * int(np.prod(after))
            x = builder().tile("broadcast", x.reshape(rows, 1, rest), shape=(rows, count, rest))
        return x.reshape(tuple(count * extent for count, extent in pairs))

    def evaluate(self, function: Callable[..., Any], *arrays: Any) -> Tensor:
        """Runs a helper function once on read-only tensors, and returns its result as a tensor.

        It compiles on each call, and is meant for trying out and testing parts of kernels.

        >>> np.asarray(ts.tile.evaluate(lambda x: 2 * x[0:3], [1, 2])).tolist()
        [2, 4, 0]
        """
        from .kernel import evaluate  # which is built on this module

        return evaluate(function, [asarray(each) for each in arrays])

    def grid(self, shape: Any, steps: Any = None, *, warps: int = 0, cluster: int = 0) -> Grid:
        """Gives the first index of each tile of `shape`. The iterations are independent.

        On a GPU, `warps` run each iteration, and a `cluster` of thread blocks splits a long row.

        >>> @ts.kernel
        ... def starts(y: ts.mut):
        ...     for (i,) in ts.tile.grid(y.shape, (2,)):
        ...         y[i : i + 2] = i
        >>> y = ts.zeros(5, dtype=ts.int32)
        >>> starts(y)
        >>> np.asarray(y).tolist()
        [0, 0, 2, 2, 4]
        """
        extents = _indices(shape)
        sizes = (1,) * len(extents) if steps is None else constants(steps)
        if len(sizes) != len(extents) or min(sizes, default=1) < 1:
            raise ValueError(f"a grid of {len(extents)} extents cannot have the steps {sizes}")
        return Grid(extents, sizes, isinstance(shape, tuple), warps, cluster)

    def range(
        self, start: Index, stop: Index | None = None, step: Index = 1, *, stages: int = 0
    ) -> Range:
        """Python's range, never unrolled. A GPU has the loads of `stages` iterations in flight.

        >>> @ts.kernel
        ... def total(x, y: ts.mut):
        ...     for i in ts.tile.range(0, x.shape[0], 2, stages=2):
        ...         y[0] += ts.sum(x[i : i + 2])
        >>> y = ts.zeros(1)
        >>> total(ts.asarray([1.0, 2.0, 3.0]), y)
        >>> np.asarray(y).tolist()
        [6.0]
        """
        return Range(0, start, step, stages) if stop is None else Range(start, stop, step, stages)

    def full(self, shape: Any, value: Operand, dtype: Any = None) -> Tile:
        """A tile with one value. A Python float gives f32 by default.

        >>> np.asarray(ts.tile.evaluate(lambda: ts.tile.full((2,), 7, ts.int32))).tolist()
        [7, 7]
        """
        if dtype is None and type(value) is float:
            dtype = float32
        return builder().tile("broadcast", value, shape=constants(shape), dtype=dtype)

    def zeros(self, shape: Any, dtype: Any = None) -> Tile:
        """A tile of zeros, of f32 by default.

        >>> np.asarray(ts.tile.evaluate(lambda: ts.tile.zeros((2,), ts.f16))).tolist()
        [0.0, 0.0]
        """
        return self.full(shape, 0.0, dtype)

    def ones(self, shape: Any, dtype: Any = None) -> Tile:
        """A tile of ones, of f32 by default.

        >>> np.asarray(ts.tile.evaluate(lambda: ts.tile.ones(2))).tolist()
        [1.0, 1.0]
        """
        return self.full(shape, 1.0, dtype)

    def arange(
        self, start: Index, stop: Index | None = None, step: int = 1, dtype: Any = None
    ) -> Tile:
        """An index tile, for masks and gathers. Only its length must be a constant.

        >>> np.asarray(ts.tile.evaluate(lambda: ts.tile.arange(2, 8, 2))).tolist()
        [2, 4, 6]
        """
        first, end = (0, start) if stop is None else (start, stop)
        indices = builder().tile("arange", shape=(length_of(first, end, step),), dtype=dtype)
        indices = indices if step == 1 else indices * step
        return indices if isinstance(first, int) and not first else indices + first

    def load(
        self,
        memory: Tile,
        index: Any,
        shape: Any = None,
        *,
        rows: int | None = None,
        cols: int | None = None,
        outside: Operand | None = None,
        mask: Mask = None,
        vector: int = 0,
        prefetch: int = 0,
    ) -> Tile:
        """Loads a tile of `shape`, or of `rows` by `cols`, along the last axes, from `index` on.

        Elements that lie outside, or where `mask` is false, are `outside`, which is 0 by default.
        `vector` and `prefetch` are hints: elements for each thread, and iterations to fetch ahead.

        >>> padded = ts.tile.evaluate(lambda x: ts.tile.load(x, 1, (3,), outside=-1), [5, 6, 7])
        >>> np.asarray(padded).tolist()
        [6, 7, -1]
        """
        sides = tuple(side for side in (rows, cols) if side is not None)
        if (shape is None) == (not sides):
            raise TypeError("tile.load needs either a shape, or rows and cols")
        if len(sides) == 1 and cols is None and memory.ndim > 1:
            sides += (1,)
        options = {"outside": outside, "mask": mask, "vector": vector, "prefetch": prefetch}
        return load(memory, _indices(index), shape=constants(sides or shape), **options)

    def store(
        self,
        memory: Tile,
        index: Any,
        value: Operand,
        *,
        mask: Mask = None,
        combine: Fold = None,
        vector: int = 0,
    ) -> None:
        """Stores a tile along the last axes, from `index` on. What lies outside is dropped.

        `combine` is "sum", "prod", "min" or "max", and folds the values into what is there.

        >>> @ts.kernel
        ... def clamp(y: ts.mut):
        ...     ts.tile.store(y, 0, ts.tile.zeros(8), combine="max")
        >>> y = ts.asarray([-1.0, 2.0])
        >>> clamp(y)
        >>> np.asarray(y).tolist()
        [0.0, 2.0]
        """
        options = {"mask": mask, "combine": operator_code(combine), "vector": vector}
        builder().emit("store", memory, *_indices(index), value, **options)

    def gather(
        self, memory: Tile, index: Any, *, outside: Operand | None = None, mask: Mask = None
    ) -> Tile:
        """`memory[index]` for index tiles, with a mask and a value for what lies outside.

        >>> picked = ts.tile.evaluate(lambda x: ts.tile.gather(x, x[0:3], outside=-1), [2, 9, 0])
        >>> np.asarray(picked).tolist()
        [0, -1, 2]
        """
        return builder().tile("gather", memory, *_indices(index), outside=outside, mask=mask)

    def scatter(
        self, memory: Tile, index: Any, value: Operand, *, mask: Mask = None, combine: Fold = None
    ) -> None:
        """`memory[index] = value` for index tiles. With `combine`, equal indices all count.

        >>> @ts.kernel
        ... def count(x, bins: ts.mut):
        ...     ts.tile.scatter(bins, x[0:4], 1, mask=ts.tile.arange(4) < len(x), combine="sum")
        >>> bins = ts.zeros(2, dtype=ts.int32)
        >>> count(ts.asarray([1, 0, 1]), bins)
        >>> np.asarray(bins).tolist()
        [1, 2]
        """
        code = operator_code(combine)
        builder().emit("scatter", memory, *_indices(index), value, mask=mask, combine=code)

    def mma(self, a: Tile, b: Tile, c: Tile | None = None, *, accum: Any = None) -> Tile:
        """`a @ b + c`, accumulated in `accum`. That is c's type by default, or at least 32 bits.

        >>> matrix = [[1.0, 2.0], [0.0, 1.0]]
        >>> square = ts.tile.evaluate(lambda x: ts.tile.mma(x[:, :], x[:, :]), matrix)
        >>> np.asarray(square).tolist()
        [[1.0, 4.0], [0.0, 1.0]]
        """
        return builder().tile("mma", a, b, *(() if c is None else (c,)), dtype=accum)

    def origin(self, tensor: Tile) -> tuple[Tile, ...]:
        """The indices, in the whole tensor, of the first element of the piece that the kernel sees.

        >>> np.asarray(ts.tile.evaluate(lambda x: ts.tile.origin(x)[0], [5, 6])).tolist()
        0
        """
        return tuple(
            builder().tile("origin", tensor, axes=(d,)) for d in builtins.range(tensor.ndim)
        )


@dataclasses.dataclass(frozen=True)
class Allocator:
    """`tshared.alloc`, before and after it has been given a type."""

    dtype: Any = None

    def __getitem__(self, dtype: Any) -> Allocator:
        return Allocator(dtype)

    def __call__(
        self, *shape: Any, layout: str = "row", swizzle: str | None = None, pad: int = 0
    ) -> Tile:
        layouts = {("row", None): 1, ("col", None): 2, ("column", None): 2, ("row", "xor"): 3}
        if self.dtype is None:
            raise TypeError("tshared.alloc needs a type, as in tshared.alloc[f16](64, 64)")
        if (layout, swizzle) not in layouts:
            raise ValueError("layout must be 'row' or 'col', and only 'row' can have swizzle='xor'")
        handle = builder().emit(
            "shared",
            dtype=self.dtype,
            shape=constants(shape[0] if len(shape) == 1 else shape),
            layout=layouts[layout, swizzle],
            padding=operator.index(pad),
        )
        return Memory(builder(), handle)


class SharedNamespace:
    """`tshared.alloc[dtype](*shape, layout="row", swizzle=None, pad=0)` makes a shared buffer.

    Each iteration of a grid has its own, which starts as zeros. `layout="col"`, `swizzle="xor"` and
    `pad`, the number of elements after each row or column, change only speed.

    >>> @ts.kernel
    ... def reverse(x, y: ts.mut):
    ...     buffer = ts.tshared.alloc[ts.f32](4, pad=1)
    ...     buffer[3 - ts.tile.arange(4)] = x[0:4]
    ...     y[0:4] = buffer
    >>> y = ts.zeros(4)
    >>> reverse(ts.asarray([1, 2, 3, 4]), y)
    >>> np.asarray(y).tolist()
    [4.0, 3.0, 2.0, 1.0]
    """

    alloc = Allocator()


def cp_async(buffer: Tile, source: Tile, *, vector: int = 0) -> None:
    """Starts to copy a slice of a tensor, or a `tile.load` of one, into a whole shared buffer.

    >>> @ts.kernel
    ... def double(x, y: ts.mut):
    ...     buffer = ts.tshared.alloc[x.dtype](2)
    ...     ts.cp_async(buffer, x[0:2])
    ...     ts.tbarrier()
    ...     y[0:2] = 2 * buffer
    >>> y = ts.zeros(2)
    >>> double(ts.asarray([1.0, 2.0]), y)
    >>> np.asarray(y).tolist()
    [2.0, 4.0]
    """
    window = source.window if isinstance(source, Tile) else None
    if window is None or window[1].get("mask") is not None:
        raise TypeError("cp_async copies a slice of a tensor, such as A[i : i + 64, k : k + 32]")
    operands, options = window
    options = options | {"prefetch": None, "vector": vector or options.get("vector")}
    builder().emit("copy", buffer, *operands, **options)


def tbarrier() -> None:
    """Waits for the copies of `cp_async`. One must come between a copy and its buffer's first use.

    >>> @ts.kernel
    ... def early(x, y: ts.mut):
    ...     buffer = ts.tshared.alloc[x.dtype](2)
    ...     ts.cp_async(buffer, x[0:2])
    ...     y[0:2] = buffer
    >>> early(ts.zeros(2), ts.zeros(2))  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    SyntaxError: a barrier is missing
    """
    builder().emit("barrier")


class OpNamespace:
    """`op.inline_ptx(text, *inputs, dtype=None, fallback=None)` runs PTX on each element.

    In `text`, %0 is the result if there is a `dtype`, and the inputs follow. Other processors
    give `fallback`, and without one the kernel runs only on NVIDIA GPUs.

    >>> def magnitude(x):
    ...     part = x[0:2].astype(ts.f32)
    ...     return ts.op.inline_ptx("abs.f32 %0, %1;", part, dtype=ts.f32, fallback=abs(part))
    >>> np.asarray(ts.tile.evaluate(magnitude, [-1.0, 2.0])).tolist()
    [1.0, 2.0]
    """

    def inline_ptx(
        self, text: str, *inputs: Operand, dtype: Any = None, fallback: Operand | None = None
    ) -> Any:
        handle = builder().emit("inline_ptx", *inputs, text=text, dtype=dtype, fallback=fallback)
        return None if dtype is None else Tile(builder(), handle)


tile = TileNamespace()
tshared = SharedNamespace()
op = OpNamespace()
