"""The values that a kernel's variables hold while it is compiled, and the builder behind them.

Each operation on a Tile adds a node to the Tile IR of the kernel that is being built. The rules of
types and shapes are in the C library, and this file only spells Python's operators in its terms.
"""

from __future__ import annotations

import contextvars
import operator
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from .. import _core
from .._dtypes import DType, dtype_by_code, dtype_of

Shape = tuple[int, ...]
Extent = tuple[str, int]  # a tensor's name, and one of its dimensions

# By tsr_tile_error_kind.
ERRORS = (Exception, TypeError, ValueError, TypeError, SyntaxError, ValueError, RuntimeError)
OPERATORS = {None: 0, "sum": 1, "prod": 2, "min": 3, "max": 4}  # tsr_op

NUMBERS = (int, float, np.bool_, np.integer, np.floating)

current: contextvars.ContextVar[Builder] = contextvars.ContextVar("builder")


class NeedsExtents(BaseException):
    """Asks for the kernel to be built again, with these extents fixed at the call's values."""

    def __init__(self, extents: frozenset[Extent]) -> None:
        self.extents = extents


def builder() -> Builder:
    try:
        return current.get()
    except LookupError:
        raise RuntimeError("this can only be used inside a @kernel") from None


def operator_code(name: str | None) -> int:
    if name not in OPERATORS:
        raise ValueError(f"combine must be 'sum', 'prod', 'min' or 'max', and not {name!r}")
    return OPERATORS[name]


def constants(values: Any) -> Shape:
    """A shape or a list of axes, from an integer or a sequence of them."""
    return tuple(map(operator.index, values if isinstance(values, tuple | range) else (values,)))


class Builder:
    """One kernel in Tile IR, and the source line that its next operations get."""

    def __init__(self, name: str, file: str, line: int) -> None:
        self.site = (os.fsencode(file), line)
        self.code = _core.TileKernel(name, *self.site)
        self.effects = 0  # two loads of one element are equal if this has not changed between them

    def check(self) -> None:
        if error := self.code.error():
            kind, file, line, message = error
            self.site = (os.fsencode(file), line)
            raise ERRORS[kind](message)

    def emit(self, name: str, *operands: Any, **options: Any) -> int:
        """Calls tsr_tile_op. Options that are None are left out."""
        given = {key: value for key, value in options.items() if value is not None}
        for key in given.keys() & {"outside", "mask", "fallback"}:
            given[key] = self.operand(given[key]).handle
        if "dtype" in given:
            given["dtype"] = dtype_of(given["dtype"]).code
        self.effects += name in ("store", "scatter", "copy", "grid", "for", "yield")
        handles = tuple(self.operand(each).handle for each in operands)
        handle = self.code.op(self.site, name, handles, **given)
        self.check()
        return handle

    def tile(self, name: str, *operands: Any, **options: Any) -> Tile:
        return Tile(self, self.emit(name, *operands, **options))

    def operand(self, value: Any) -> Tile:
        if isinstance(value, Tile):
            return value
        if isinstance(value, np.bool_ | np.integer | np.floating):
            return self.tile("convert", value.item(), dtype=value.dtype)
        if isinstance(value, bool):
            return self.tile("not_equal", int(value), 0)
        if not isinstance(value, int | float):
            raise TypeError(f"a tile or a number is needed here, and not {type(value).__name__}")
        return Tile(self, self.code.number(self.site, value))


def apply(name: str, *operands: Any) -> Tile:
    """An elementwise function. Integer scalars keep track of how they were computed."""
    result = builder().tile(name, *operands)
    if result.shape:
        return result
    sources = [x.extents if isinstance(x, Tile) else frozenset() for x in operands]
    if None not in sources:
        result.extents = frozenset().union(*filter(None, sources))
    forms = [linear_form(x) for x in operands]
    result.form = {(name, *(frozenset(form.items()) for form in forms)): 1}
    if not result.is_integer or any(isinstance(x, Tile) and not x.is_integer for x in operands):
        return result
    if name in ("add", "subtract"):
        result.form = combine(forms[0], forms[1], 1 if name == "add" else -1)
    elif name == "multiply":
        for form, factor in (forms, forms[::-1]):
            if factor.keys() <= {None}:
                result.form = combine({}, form, factor.get(None, 0))
    return result


# A sum of multiples of unknown scalars. The key None has the constant term. It shows that
# x[i * n : (i + 1) * n] has n elements.
Form = dict[Hashable, int]


def linear_form(x: Any) -> Form:
    if isinstance(x, Tile):
        return x.form
    return {None: int(x)} if isinstance(x, int | np.integer) else {repr(x): 1}


def combine(a: Form, b: Form, factor: int) -> Form:
    total = {key: a.get(key, 0) + factor * b.get(key, 0) for key in a | b}
    return {key: count for key, count in total.items() if count}


def length_of(start: Any, stop: Any, step: int) -> int:
    """The length of a slice, which must be a constant though its ends need not be."""
    span = combine(linear_form(stop), linear_form(start), -1)
    if span.keys() - {None}:
        distance = stop - start
        if isinstance(distance, Tile) and distance.extents:
            raise NeedsExtents(distance.extents)
        raise TypeError("a slice must have a constant length, as in x[i : i + 64]")
    return len(range(0, span.get(None, 0), step))


def fold(name: str, x: Any, axis: Any, keepdims: bool = False, dtype: Any = None) -> Tile:
    """A reduction or a scan."""
    axes = None if axis is None else constants(axis)
    if axes == ():
        x, axes, keepdims = builder().operand(x)[..., None], (-1,), False
    return builder().tile(name, x, axes=axes, keepdims=bool(keepdims), dtype=dtype)


def _operator(name: str, reflected: bool = False) -> Callable[[Tile, Any], Tile]:
    return lambda x, y: apply(name, y, x) if reflected else apply(name, x, y)


def _reduction(name: str) -> Callable[..., Tile]:
    return lambda x, axis=None, *, keepdims=False, dtype=None: fold(name, x, axis, keepdims, dtype)


class Tile:
    """A small array of fixed shape inside a kernel, or a scalar. It never changes.

    It has NumPy's operators, indexing and reductions, and `astype`, `view`, `reshape` and `T`.

    >>> @ts.kernel
    ... def row_sums(x, y: ts.mut):
    ...     y[0:2] = x[0:2, 0:3].sum(axis=1)
    >>> y = ts.zeros(2)
    >>> row_sums(ts.asarray([[1, 2, 3], [4, 5, 6]]), y)
    >>> np.asarray(y).tolist()
    [6.0, 15.0]
    """

    __array_ufunc__ = None  # NumPy's scalars then defer to the reflected operators

    def __init__(self, owner: Builder, handle: int) -> None:
        owner.check()
        self.handle = handle
        self.type = owner.code.type_of(handle)
        self.dtype: DType = dtype_by_code(self.type[0])
        self.shape: tuple[Any, ...] = self.type[1]
        self.form: Form = {handle: 1}
        # If it follows from tensors' extents alone, those extents.
        self.extents: frozenset[Extent] | None = None
        # If it was loaded, the operands and options of the load, for cp_async.
        self.window: tuple[tuple[Any, ...], dict[str, Any]] | None = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dtype}, shape={self.shape})"

    @property
    def is_integer(self) -> bool:
        return self.dtype.kind in "iu"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        size = 1
        for extent in self.shape:
            size *= extent
        return size

    @property
    def T(self) -> Tile:
        return self.transpose()

    @property
    def mT(self) -> Tile:
        return self.transpose(*range(self.ndim - 2), -1, -2)

    def astype(self, dtype: Any) -> Tile:
        return builder().tile("convert", self, dtype=dtype)

    def view(self, dtype: Any) -> Tile:
        return builder().tile("bitcast", self, dtype=dtype)

    def reshape(self, *shape: Any) -> Tile:
        extents = constants(shape[0] if len(shape) == 1 else shape)
        return builder().tile("reshape", self, shape=extents)

    def transpose(self, *axes: Any) -> Tile:
        return builder().tile(
            "transpose", self, axes=constants(axes[0] if len(axes) == 1 else axes)
        )

    sum, prod, max, min, mean = map(_reduction, ("sum", "prod", "max", "min", "mean"))
    any, all, argmax, argmin = map(_reduction, ("any", "all", "argmax", "argmin"))

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", True)
    __lshift__, __rlshift__ = _operator("bitwise_left_shift"), _operator("bitwise_left_shift", True)
    __rshift__ = _operator("bitwise_right_shift")
    __rrshift__ = _operator("bitwise_right_shift", True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__: Any = _operator("equal")
    __ne__: Any = _operator("not_equal")

    def __neg__(self) -> Tile:
        return apply("negative", self)

    def __pos__(self) -> Tile:
        return apply("positive", self)

    def __abs__(self) -> Tile:
        return apply("abs", self)

    def __invert__(self) -> Tile:
        return apply("bitwise_invert", self)

    def __matmul__(self, other: Tile) -> Tile:
        other = builder().operand(other)
        if 1 not in (self.ndim, other.ndim):
            return builder().tile("mma", self, other)
        left = self.reshape(1, -1) if self.ndim == 1 else self
        right = other.reshape(-1, 1) if other.ndim == 1 else other
        return (left @ right).reshape(self.shape[:-1] + other.shape[1:])

    def _not_constant(self) -> NoReturn:
        if self.extents:
            raise NeedsExtents(self.extents)
        raise TypeError(
            "a constant is needed here, but this value is known only when the kernel runs; "
            "keyword-only parameters are constants"
        )

    def __index__(self) -> int:
        self._not_constant()

    def __bool__(self) -> bool:
        self._not_constant()

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar has no length")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Tile]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, key: Any) -> Tile:
        return Selection(self, key).load()


class Memory(Tile):
    """A tensor or a shared buffer. As an operand, it stands for all of its elements."""


def load(memory: Any, indices: Iterable[Any], **options: Any) -> Tile:
    operands = (memory, *indices)
    result = builder().tile("load", *operands, **options)
    result.window = (operands, options)
    return result


class Selection:
    """A subscript. It is a window if it has only scalars and slices with a step of 1."""

    def __init__(self, base: Tile, key: Any) -> None:
        self.base = base
        parts = list(key) if isinstance(key, tuple) else [key]
        given = sum(part is not None and part is not ... for part in parts)
        ellipses = [at for at, part in enumerate(parts) if part is ...]
        if given > base.ndim or len(ellipses) > 1:
            raise IndexError(f"too many indices for something with {base.ndim} dimensions")
        at = ellipses[0] if ellipses else len(parts)
        parts[at : at + 1] = [slice(None)] * (base.ndim - given)

        self.starts: list[Any] = []  # for each dimension of the base
        self.ranges: dict[int, tuple[int, int, int]] = {}  # a slice's axis, length and step
        shape: list[int] = []
        indexed: list[int] = []  # the places in `parts` of what is no slice
        for at, part in enumerate(parts):
            dim = len(self.starts)
            if part is None:
                shape.append(1)
            elif isinstance(part, slice):
                start, length, step = self._range(part, base.shape[dim])
                self.starts.append(start)
                self.ranges[dim] = (len(shape), length, step)
                shape.append(length)
            else:
                self.starts.append(self._index(part, base.shape[dim]))
                indexed.append(at)

        # As in NumPy, the axes of index tiles replace the indices if those are adjacent, and
        # otherwise come first.
        self.common: Shape = np.broadcast_shapes(*(getattr(x, "shape", ()) for x in self.starts))
        are_adjacent = indexed and indexed[-1] - indexed[0] == len(indexed) - 1
        self.place = indexed[0] if are_adjacent else 0
        self.shape = (*shape[: self.place], *self.common, *shape[self.place :])
        self.lengths = tuple(length for _, length, _ in self.ranges.values())
        self.is_window = not self.common and all(step == 1 for *_, step in self.ranges.values())

    def _index(self, index: Any, extent: Any) -> Any:
        if isinstance(index, Tile):
            if not index.is_integer:
                raise IndexError(f"an index must be an integer, and not {index.dtype.name}")
            return index
        if isinstance(index, bool) or not isinstance(index, int | np.integer):
            raise IndexError(f"an index must be an integer, and not {type(index).__name__}")
        if isinstance(self.base, Memory):
            return index
        if not -extent <= index < extent:
            raise IndexError(f"index {index} is out of range for an extent of {extent}")
        return index % extent

    def _range(self, part: slice, extent: Any) -> tuple[Any, int, int]:
        step = 1 if part.step is None else operator.index(part.step)
        if not step:
            raise ValueError("a slice's step cannot be zero")
        start, stop = part.start, part.stop
        if not any(isinstance(x, Tile) for x in (start, stop)) and not isinstance(
            self.base, Memory
        ):
            start, stop, step = part.indices(extent)
        if start is None:
            start = 0 if step > 0 else extent - 1
        if stop is None:
            stop = extent if step > 0 else -1
        return start, length_of(start, stop, step), step

    def _index_tiles(self) -> Sequence[Any]:
        indices = []
        for dim, start in enumerate(self.starts):
            after = len(self.shape) - self.place - len(self.common)
            if dim in self.ranges:
                axis, length, step = self.ranges[dim]
                after = len(self.shape) - 1 - axis - len(self.common) * (axis >= self.place)
                start = start + step * builder().tile("arange", shape=(length,))
            is_tile = isinstance(start, Tile) and start.shape
            indices.append(start.reshape(start.shape + (1,) * after) if is_tile else start)
        return indices

    def load(self) -> Tile:
        base, add = self.base, builder().tile
        if not isinstance(base, Memory) and not any(isinstance(x, Tile) for x in self.starts):
            ranges = [self.ranges.get(dim, (0, 1, 1)) for dim in range(base.ndim)]
            shape, steps = (tuple(each[field] for each in ranges) for field in (1, 2))
            is_whole = shape == base.shape and all(step == 1 for step in steps)
            offsets = constants(tuple(self.starts))
            part = (
                base if is_whole else add("slice", base, shape=shape, offsets=offsets, steps=steps)
            )
        elif self.is_window:
            part = load(base, self.starts, shape=self.lengths, axes=tuple(self.ranges))
        else:
            part = add("gather", base, *self._index_tiles())
        part = part if part.shape == self.shape else part.reshape(self.shape)
        if not self.shape and part is not base:
            indices = (frozenset(linear_form(x).items()) for x in self.starts)
            part.form = {(base.handle, builder().effects, *indices): 1}
        return part

    def store(self, value: Any, combine: str | None = None) -> None:
        emit, code = builder().emit, operator_code(combine)
        while isinstance(value, Tile) and value.ndim > len(self.shape) and value.shape[0] == 1:
            value = value.reshape(value.shape[1:])
        value = builder().tile("broadcast", value, shape=self.shape, dtype=self.base.dtype)
        if self.is_window:
            value = value.reshape(self.lengths)
            emit("store", self.base, *self.starts, value, axes=tuple(self.ranges), combine=code)
        else:
            emit("scatter", self.base, *self._index_tiles(), value, combine=code)
