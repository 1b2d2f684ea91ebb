"""What the modules of the array namespace share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, cast

from . import _core
from ._tensor import Tensor, asarray

Axis = int | None
Axes = int | Sequence[int] | None

apply = cast(Callable[..., Tensor], _core.apply)


def apply_for_all(name: str, *operands: Any, **options: Any) -> tuple[Tensor, ...]:
    """The results of an operation that may have several."""
    results = _core.apply(name, *operands, **options)
    return results if isinstance(results, tuple) else (results,)


def tensor_of(x: Any) -> Tensor:
    return x if isinstance(x, Tensor) and not x._is_number else asarray(x)
