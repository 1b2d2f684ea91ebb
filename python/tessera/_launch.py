"""Privileges, and what tasks and kernels have in common.

Calling a `Launchable` runs no Python code once it is warm. The C extension makes a key of the
arguments: each tensor's type, shape and parts, and each other argument's class. For a new
key it calls `_bind`, which checks the arguments, and returns a `Binding` that says how to launch.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar, cast

import numpy as np

from . import _core
from ._dtypes import Array, TensorType
from ._tensor import asarray, is_foreign, join_axes

if TYPE_CHECKING:
    from .dist import Mesh


class Privilege:
    """What a task does with a tensor. Its subclasses are used as they are, as in `Region[read]`."""

    privilege: int  # its tsr_privilege
    op = 0  # its tsr_op


class read(Privilege):
    """The task only reads."""

    privilege = 1


class write(Privilege):
    """The task sets every element, and relies on none that it has not set."""

    privilege = 2


class read_write(Privilege):
    """The task reads and writes."""

    privilege = 3


class reduce_sum(Privilege):
    """The task only adds to elements, with `+=`. Points may share them."""

    privilege, op = 4, 1


class reduce_prod(Privilege):
    """The task only multiplies elements, with `*=`."""

    privilege, op = 4, 2


class reduce_min(Privilege):
    """The task only lowers elements, as with `np.minimum(piece, values, out=piece)`."""

    privilege, op = 4, 3


class reduce_max(Privilege):
    """The task only raises elements, as with `np.maximum(piece, values, out=piece)`."""

    privilege, op = 4, 4


P = TypeVar("P", bound=Privilege)

if TYPE_CHECKING:

    class Region(Array, Generic[P]):
        __iadd__: Any
        __isub__: Any
        __imul__: Any
        __itruediv__: Any

else:

    class Region(Generic[P]):
        """`Region[read]` annotates a parameter that takes a tensor, with the task's privilege."""


class _Mutable:
    """`mut[f32["M", "N"]]` annotates a tensor that is read and written. In a kernel, `mut`
    alone does so for any type and shape."""

    def __getitem__(self, tensor: TensorType) -> TensorType:
        if not isinstance(tensor, TensorType):
            raise TypeError(f'mut takes a tensor\'s type, as in mut[f32["N"]], not {tensor!r}')
        return tensor._replace(is_mutable=True)


mut = _Mutable()


def privilege_of(annotation: Any) -> type[Privilege] | None:
    """The privilege in a parameter's annotation, or None if that is not a tensor's."""
    if isinstance(annotation, TensorType):
        return read_write if annotation.is_mutable else read
    if annotation is not Region and getattr(annotation, "__origin__", None) is not Region:
        return None
    (privilege,) = getattr(annotation, "__args__", (None,))
    if privilege not in Privilege.__subclasses__():
        raise TypeError(f"Region needs a privilege, as in Region[read], not {annotation!r}")
    return cast(type[Privilege], privilege)


# The codes of arguments that are not tensors. The first three add 8 bytes to the launch's `.args`.
INTEGER, REAL, BOOL, PACKED = b"idbo"


def code_of(privilege: type[Privilege]) -> int:
    """The code of an argument that is a tensor, or parts of one."""
    return privilege.privilege | privilege.op << 3


class Binding(NamedTuple):
    task: _core.Task
    codes: bytes  # one for each argument
    more: bytes = b""  # follows the scalars in `.args`, as for defaults and folded extents
    pack: Callable[..., bytes] | None = None  # or else this makes all of `.args` from the arguments
    guards: tuple[Any, ...] = ()  # it is made again once one fails; see _guards.py


def is_array(value: Any) -> bool:
    """Whether this is an array of NumPy or of another library, and not a tensor."""
    return isinstance(value, np.ndarray) or is_foreign(value)


def copy_arrays(args: Sequence[Any], privileges: Sequence[Any]) -> list[Any] | None:
    """The arguments, with a tensor for each array that is only read; None if there is none."""
    is_copied = [p is read and is_array(a) for a, p in zip(args, privileges, strict=False)]
    if not any(is_copied):
        return None
    copies = [asarray(a) if copied else a for a, copied in zip(args, is_copied, strict=False)]
    return [*copies, *args[len(copies) :]]


def advice_for(value: Any) -> str:
    """What to add when a parameter needs a tensor, and is given this value."""
    if is_array(value):
        return "; to write an array in place, pass tessera.from_dlpack of it"
    return "; tessera.asarray makes one" if isinstance(value, list | tuple) else ""


class Launchable(_core.Launchable):
    """A task or a kernel. A call on whole tensors is one task, and a call on parts is many."""

    def _bind(self, args: tuple[Any, ...]) -> Binding | list[Any]:
        """A binding must follow from the key alone. Tasks that were made before the latest fork,
        which `_core.count_forks` shows, are of no use. A list has the arguments to use instead."""
        raise NotImplementedError

    def _resolve(
        self, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[Launchable, tuple[Any, ...]]:
        """Turns a call that has keywords into one that has none."""
        raise NotImplementedError


def index_launch(
    axis: str | Sequence[str] | None = None, mesh: Mesh | None = None
) -> Callable[[Launchable], Callable[..., None]]:
    """Makes a task or a kernel run once for each point along some mesh axes.

    Each point gets its own piece of an argument that is `.parts`, and all of any other tensor. By
    default the axes are those that the parts are split along. `mesh` is needed only if no tensor
    has one.

    >>> @ts.task
    ... def add_up(x: Region[read], total: Region[reduce_sum]):
    ...     total += x.sum()
    >>> x = dist.shard(np.arange(10), "dp", dist.mesh("dp", 4))
    >>> total = ts.zeros((), ts.int64)
    >>> ts.index_launch(axis="dp")(add_up)(x.parts("dp"), total)
    >>> int(total)
    45
    """
    if isinstance(axis, Launchable):
        raise TypeError('write index_launch(axis="dp")(task), with the axis first')
    axes = None if axis is None else join_axes(axis)
    if axes is None and mesh is not None:
        axes = join_axes(mesh.axes)

    def over_points(task: Launchable) -> Callable[..., None]:
        if not isinstance(task, Launchable):
            raise TypeError(f"{task!r} is not a task or a kernel; decorate it with @task")
        return functools.partial(_core.index_launch, task, axes, mesh._handle if mesh else None)

    return over_points
