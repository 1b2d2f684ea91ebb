"""NumPy's names that the namespace lacks, so that a script needs only another import line.

Such a function is NumPy's own. It runs on every rank, on snapshots of small tensors, and the arrays
that it returns become tensors. Any other object, such as a class, is NumPy's as it is.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from . import runtime
from ._methods import assign_by_numpy, by_numpy, snapshots
from ._tensor import Tensor, asarray

_MOST_DIMS = 8


def _tensors(result: Any) -> Any:
    """A view of a snapshot stays a read-only array, since a write could not reach the tensor."""
    if isinstance(result, list | tuple):
        return getattr(type(result), "_make", type(result))(map(_tensors, result))
    if type(result) is not np.ndarray or not result.flags.writeable:
        return result
    return asarray(result) if result.dtype.kind in "biufc" and result.ndim <= _MOST_DIMS else result


def call_numpy(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    return _tensors(by_numpy(function.__name__, function, args, options))


def _assign(function: Callable[..., Any], target: Any, /, *args: Any, **options: Any) -> None:
    assign_by_numpy(function.__name__, function, target, args, options)


def _write(function: Callable[..., Any], /, *args: Any, **options: Any) -> None:
    """Only rank 0 writes, and the file is whole before any rank goes on."""
    writer = function if runtime.rank() == 0 else lambda *args, **options: None
    by_numpy(function.__name__, writer, args, options)
    runtime.wait()


_CALLERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("place", "put", "put_along_axis", "putmask"), _assign),
    **dict.fromkeys(("savetxt", "savez", "savez_compressed"), _write),
}


class _Subscripted:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getitem__(self, key: Any) -> Tensor:
        return asarray(getattr(np, self._name)[snapshots(self._name, key)])


@functools.cache
def find_in_numpy(module: Any, name: str) -> Any:
    """The `__getattr__` of our module that stands for one of NumPy's."""
    if name.startswith("_") or name == "test" or name not in dir(module):
        ours = module.__name__.replace("numpy", "tessera")
        raise AttributeError(f"module {ours!r} has no attribute {name!r}")
    found = getattr(module, name)
    if name in ("r_", "c_"):
        return _Subscripted(name)
    if isinstance(found, type) or not callable(found):
        return found
    return functools.wraps(found)(functools.partial(_CALLERS.get(name, call_numpy), found))
