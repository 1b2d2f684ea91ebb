"""The methods of a tensor, and the protocols by which NumPy and other libraries use one."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from . import _core

DEVICE = "tessera"
API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")

# NumPy's own function may take a snapshot of a tensor of up to this many elements.
MOST_GATHERED = 1 << 20

_BORROWED: list[str] = []

_KINDS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}

_FOLDS = {
    ("add", "reduce"): "sum",
    ("multiply", "reduce"): "prod",
    ("maximum", "reduce"): "max",
    ("minimum", "reduce"): "min",
    ("logical_or", "reduce"): "any",
    ("logical_and", "reduce"): "all",
    ("add", "accumulate"): "cumulative_sum",
    ("multiply", "accumulate"): "cumulative_prod",
    ("maximum", "accumulate"): "cumulative_max",
    ("minimum", "accumulate"): "cumulative_min",
}


def check_device(device: Any) -> None:
    if device is not None and device != DEVICE:
        raise ValueError(
            f"the only device is {DEVICE!r}, as mappers place the work; not {device!r}"
        )


def _namespace() -> ModuleType:
    """It is built on this module."""
    return sys.modules["tessera"]


def _method(name: str) -> Callable[..., Any]:
    """Stands for the namespace's function of that name, until `bind_methods` puts that in."""
    _BORROWED.append(name)
    return NotImplemented


def bind_methods() -> None:
    for name in _BORROWED:
        setattr(Methods, name, getattr(_namespace(), name))


def check_constant(name: str, value: Any) -> None:
    """It is called before NumPy gets the values."""
    tensor: Any = value
    if isinstance(value, Methods) and tensor.dtype.kind in "fc" and tensor._is_tracked:
        raise TypeError(
            f"tessera has no {name} with these arguments, and NumPy's has no gradient; give it "
            "stop_gradient of the tensor if you mean that"
        )


def snapshots(name: str, value: Any) -> Any:
    """They are read-only, since a write to one would not reach its tensor."""
    if type(value) in (list, tuple):
        return type(value)(snapshots(name, each) for each in value)
    if not isinstance(value, Methods):
        return value
    tensor: Any = value
    if tensor.size > MOST_GATHERED:
        raise TypeError(
            f"tessera has no {name} with these arguments, and NumPy's would gather a tensor of "
            f"shape {tensor.shape} on every rank; call np.asarray on it if you mean that"
        )
    check_constant(name, tensor)
    snapshot = np.asarray(value)
    snapshot.flags.writeable = False
    return snapshot


def by_numpy(name: str, function: Any, args: Any, options: dict[str, Any]) -> Any:
    given = {key: snapshots(name, value) for key, value in options.items()}
    return function(*snapshots(name, args), **given)


def assign_by_numpy(
    name: str, function: Any, target: Any, args: Any, options: dict[str, Any]
) -> None:
    """For a function that changes its first argument. It gets a copy, which is assigned back."""
    values = snapshots(name, target).copy()
    by_numpy(name, function, (values, *args), options)
    target[...] = values


@functools.cache
def _takes(function: Any, count: int, keywords: tuple[str, ...]) -> bool:
    import inspect  # which is slow to import

    try:
        inspect.signature(function).bind(*range(count), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


def _counterpart(function: Any, args: Any, options: dict[str, Any]) -> Any:
    """Our function of the same name as one of NumPy's, if it takes these arguments."""
    part = str(getattr(function, "__module__", "numpy")).split(".")[1:2]
    module = getattr(_namespace(), part[0]) if part in (["fft"], ["linalg"]) else _namespace()
    ours = vars(module).get(function.__name__)
    # Our `save` has another meaning than NumPy's.
    if not callable(ours) or function.__name__ == "save":
        return None
    return ours if _takes(ours, len(args), tuple(options)) else None


def _update_at(ufunc: Any, x: Any, index: Any, *values: Any) -> None:
    """`ufunc.at`, in which an index that repeats counts each time."""
    ts = _namespace()
    # NumPy converts each sum, so terms of a higher kind cannot be converted first.
    kinds = [_KINDS[ts.asarray(each).dtype.kind] for each in (x, *values)]
    if ufunc not in (np.add, np.subtract) or max(kinds) > kinds[0]:
        assign_by_numpy(f"{ufunc.__name__}.at", ufunc.at, x, (index, *values), {})
        return
    places = ts.arange(x.size).reshape(x.shape)[index]
    terms = ts.broadcast_to(ts.astype(*values, x.dtype), places.shape).ravel()
    updated = ts.index_add(x.ravel(), places.ravel(), terms if ufunc is np.add else -terms)
    x[...] = updated.reshape(x.shape)


class Methods:
    __slots__ = ()

    all = _method("all")
    any = _method("any")
    argmax = _method("argmax")
    argmin = _method("argmin")
    argsort = _method("argsort")
    astype = _method("astype")
    clip = _method("clip")
    cumprod = _method("cumprod")
    cumsum = _method("cumsum")
    diagonal = _method("diagonal")
    dot = _method("dot")
    max = _method("max")
    mean = _method("mean")
    min = _method("min")
    nonzero = _method("nonzero")
    prod = _method("prod")
    ravel = _method("ravel")
    repeat = _method("repeat")
    round = _method("round")
    searchsorted = _method("searchsorted")
    squeeze = _method("squeeze")
    std = _method("std")
    sum = _method("sum")
    swapaxes = _method("swapaxes")
    take = _method("take")
    trace = _method("trace")
    var = _method("var")
    device = DEVICE

    @property
    def mT(self: Any) -> Any:  # noqa: N802 - the standard's name
        """A view with the last two dimensions swapped."""
        return _core.apply("swapaxes", self)

    @property
    def real(self: Any) -> Any:
        """A view of the real parts."""
        return self if self._is_number and self.dtype.kind != "c" else _namespace().real(self)

    @real.setter
    def real(self: Any, values: Any) -> None:
        self.real[...] = values

    @property
    def imag(self: Any) -> Any:
        """A view of the imaginary parts. Those of real numbers are read-only zeros."""
        if self.dtype.kind == "c" or not self.ndim:
            return _namespace().imag(self)
        return _namespace().broadcast_to(_namespace().zeros((), self.dtype), self.shape)

    @imag.setter
    def imag(self: Any, values: Any) -> None:
        self.imag[...] = values

    @property
    def itemsize(self: Any) -> int:
        """The bytes in an element."""
        return int(self.dtype.itemsize)

    @property
    def nbytes(self: Any) -> int:
        """The bytes in all the elements."""
        return int(self.size * self.itemsize)

    def reshape(self, *shape: Any, copy: bool | None = None) -> Any:
        """`tessera.reshape`, with the shape or its extents."""
        extents = shape[0] if len(shape) == 1 else shape
        if copy is None and extents is not None:
            return _core.apply("reshape", self, shape=extents)
        return _namespace().reshape(self, extents, copy=copy)

    def transpose(self, *axes: Any) -> Any:
        """`tessera.permute_dims`, with the axes in a tuple or one by one."""
        return _namespace().permute_dims(self, axes[0] if len(axes) == 1 else axes or None)

    def conj(self: Any) -> Any:
        """The complex conjugates. A tensor of real numbers is its own."""
        return _namespace().conj(self) if self.dtype.kind == "c" else self

    conjugate = conj

    def __contains__(self: Any, value: Any) -> bool:
        return bool(_namespace().any(self == value))

    def flatten(self) -> Any:
        """A copy of all the elements, as a vector."""
        return self.reshape(-1, copy=True)

    def fill(self: Any, value: Any) -> None:
        """Assigns a number to every element."""
        self[...] = value

    def sort(self: Any, axis: int = -1) -> None:
        """Sorts in place."""
        self[...] = _namespace().sort(self, axis)

    def tolist(self) -> Any:
        """The values, as nested lists of Python numbers."""
        return np.asarray(self).tolist()

    def tobytes(self) -> bytes:
        """The elements' bytes, in row-major order."""
        if self.dtype.is_narrow:  # type: ignore[attr-defined]
            raise TypeError("NumPy lacks this type; save the tensor, or convert it first")
        return np.asarray(self).tobytes()

    def __round__(self: Any, ndigits: int | None = None) -> Any:
        return round(self.item(), ndigits)

    def to_device(self, device: Any, /, *, stream: Any = None) -> Any:
        """The tensor itself, since there is one device."""
        check_device(device)
        return self

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None and api_version not in API_VERSIONS:
            raise ValueError(f"tessera does not follow version {api_version!r} of the standard")
        return _namespace()

    def __array_function__(self: Any, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function in (np.shape, np.ndim, np.size) and len(args) + len(options) == 1:
            return getattr(self, function.__name__)
        if ours := _counterpart(function, args, options):
            return ours(*args, **options)
        return by_numpy(function.__name__, function, args, options)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        namespace, (out, *more) = _namespace(), options.pop("out", (None,))
        if method == "__call__" and not more and (ours := _counterpart(ufunc, inputs, options)):
            result = ours(*inputs, **options)
        elif (ufunc.__name__, method) in _FOLDS and options.keys() <= {"axis", "keepdims"}:
            fold = getattr(namespace, _FOLDS[ufunc.__name__, method])
            result = fold(*inputs, **{"axis": 0} | options)
        elif method == "outer" and not options and (ours := _counterpart(ufunc, inputs, {})):
            first, second = map(namespace.asarray, inputs)
            result = ours(first[(...,) + (None,) * second.ndim], second)
        elif method == "at" and isinstance(inputs[0], Methods):
            return _update_at(ufunc, *inputs)
        else:
            given = options | ({"out": (out, *more)} if more or out is not None else {})
            return by_numpy(ufunc.__name__, getattr(ufunc, method), inputs, given)
        if out is None:
            return result
        if not np.can_cast(result.dtype.numpy, np.result_type(out.dtype), "same_kind"):
            raise TypeError(f"cannot assign {result.dtype.name} to an output of {out.dtype}")
        if not isinstance(out, Methods):
            check_constant(ufunc.__name__, result)
        out[...] = result
        return out
