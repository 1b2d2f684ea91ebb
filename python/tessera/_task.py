"""Tasks whose body is a Python function, or a function of a C library."""

from __future__ import annotations

import ctypes
import functools
import gc
import inspect
import io
import os
import pickle
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np

from . import _core
from ._dtypes import Array, DType, TensorType, dtype_by_code, memory_of
from ._launch import (
    PACKED,
    Binding,
    Launchable,
    Privilege,
    advice_for,
    code_of,
    copy_arrays,
    privilege_of,
    read,
    write,
)
from ._tensor import Tensor

Function = Callable[..., Any]
Privileges = Sequence[type[Privilege] | None]

_LONGEST_TRACEBACK = 1600  # bytes; the runtime's messages hold little more
_running = threading.local()  # on the thread of a task: its `point`, and its pieces' `origins`


# ---- Arguments that are not tensors ----


class _Pickler(pickle.Pickler):
    """Gives equal values equal bytes in every process, because ranks compare their arguments."""

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, Tensor | _core.Parts):
            raise TypeError("a tensor can only be passed to a parameter such as `x: Region[read]`")
        if type(value) in (set, frozenset):
            return type(value) is set, sorted(map(_dump, value))
        return None


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, saved: Any) -> Any:
        is_mutable, items = saved
        return (set if is_mutable else frozenset)(map(_load, items))


def _dump(value: Any) -> bytes:
    stream = io.BytesIO()
    pickler = _Pickler(stream)
    pickler.fast = True  # or else the bytes would show which equal objects are the same one
    try:
        pickler.dump(value)
    except (pickle.PicklingError, AttributeError) as error:
        raise TypeError(f"a task's arguments are copied by pickle, which says: {error}") from None
    return stream.getvalue()


def _load(data: bytes) -> Any:
    return _Unpickler(io.BytesIO(data)).load()


# ---- Running a Python function ----


class _Piece:
    """Owns nothing, but every array that views the piece refers to it."""

    def __init__(self, interface: dict[str, Any]) -> None:
        self.__array_interface__ = interface


class _Call:
    """The pieces of one call of a task, as NumPy arrays."""

    def __init__(self) -> None:
        self.owners: list[weakref.ref[_Piece]] = []
        self.narrow: list[tuple[Array, DType, Array]] = []
        self.origins: list[tuple[Array, tuple[int, ...]]] = []

    def view(self, piece: tuple[Any, ...], privilege: type[Privilege]) -> Array:
        address, code, shape, strides, first = piece
        dtype = dtype_by_code(code)
        if address:
            layout = {"shape": shape, "strides": strides, "typestr": dtype.bits.str}
            owner = _Piece({"version": 3, "data": (address, privilege is read), **layout})
            self.owners.append(weakref.ref(owner))
            array = np.asarray(owner)
        else:
            array = np.empty(shape, dtype.bits)
        if dtype.is_narrow:
            bits, array = array, np.zeros(shape, dtype.numpy)
            if privilege is not write:
                _core.copy_memory(memory_of(array), _core.Memory(bits, code))
            if privilege is not read:
                self.narrow.append((bits, dtype, array))
        if privilege is read:
            array.flags.writeable = False
        self.origins.append((array, first))
        return array

    def write_back(self) -> None:
        for bits, dtype, array in self.narrow:
            _core.copy_memory(_core.Memory(bits, dtype.code), memory_of(array))

    def has_kept_a_piece(self) -> bool:
        self.narrow.clear()
        self.origins.clear()
        if any(owner() for owner in self.owners):
            gc.collect()
        return any(owner() for owner in self.owners)


def _describe_failure(error: BaseException) -> bytes:
    import traceback

    frames = error.__traceback__ and error.__traceback__.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
    data = text.encode(errors="backslashreplace").replace(b"\0", b"\\0")
    if len(data) > _LONGEST_TRACEBACK:
        half = _LONGEST_TRACEBACK // 2
        data = (data[:half] + b"\n  ...\n" + data[-half:]).decode(errors="ignore").encode()
    return b"\n" + data


def _run(
    function: Function,
    privileges: Privileges,
    keywords: Sequence[str],
    pieces: tuple[Any, ...],
    packed: bytes,
    at: tuple[int, ...],
) -> bytes | None:
    call = _Call()
    _running.point, _running.origins = at, call.origins
    try:
        values, described = iter(_load(packed)), iter(pieces)
        args = [call.view(next(described), p) if p else next(values) for p in privileges]
        named = {name: args.pop() for name in reversed(keywords)}
        if function(*args, **named) is not None:
            raise TypeError("a task returns nothing; write its result into a tensor")
        call.write_back()
    except BaseException as error:
        return _describe_failure(error)
    finally:
        _running.__dict__.clear()
    del args, named
    if call.has_kept_a_piece():
        return b"it kept a piece, whose memory is only lent to it; keep a copy instead"
    return None


def point() -> tuple[int, ...]:
    """In a task: its point in the launch, with an index for each of the launch's axes.

    >>> @ts.task
    ... def number(x: Region[write]):
    ...     x[:] = dist.point()[0]
    >>> x = dist.tensor(5, "dp", dist.mesh("dp", 2), ts.int32)
    >>> number(x.parts())
    >>> print(x)
    [0 0 0 1 1]
    """
    if not _running.__dict__:
        raise RuntimeError("only a task has a point")
    return tuple(_running.point)


def origin(piece: Array) -> tuple[int, ...]:
    """In a task: the index in the whole tensor of the first element of one of its arguments.

    >>> @ts.task
    ... def count(x: Region[write]):
    ...     x[:] = dist.origin(x)[0] + np.arange(len(x))
    >>> x = dist.tensor(5, "dp", dist.mesh("dp", 2), ts.int32)
    >>> count(x.parts())
    >>> print(x)
    [0 1 2 3 4]
    """
    for array, first in getattr(_running, "origins", ()):
        if array is piece:
            return tuple(first)
    raise ValueError("origin takes a piece just as the running task was given it")


# ---- Launching ----


class Task(Launchable):
    """What `task` returns."""

    def __init__(self, function: Function, effects: bool) -> None:
        if not inspect.isfunction(function):
            raise TypeError(f"@task decorates a function, not {function!r}")
        functools.update_wrapper(self, function)
        self._function = function
        self._effects = effects
        self._signature = inspect.signature(function, eval_str=True)
        self._parameters = list(self._signature.parameters.values())
        if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in self._parameters):
            raise TypeError(f"the task {function.__name__} cannot have *args or **kwargs")
        self._privileges = [privilege_of(p.annotation) for p in self._parameters]
        self._keywords = [p.name for p in self._parameters if p.kind is p.KEYWORD_ONLY]
        self._made: dict[int, _core.Task] = {}  # by the number of forks

    def _create(self) -> _core.Task:
        run = functools.partial(_run, self._function, self._privileges, self._keywords)
        tensors = sum(map(bool, self._privileges))
        return _core.python_task(self._function.__name__, run, tensors, self._effects)

    def _packer(self, tensors: list[Tensor]) -> Callable[[list[Any]], bytes]:
        forms = b"".join(tensor._form for tensor in tensors)
        return lambda values: forms + _dump(values)

    def _resolve(
        self, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[Launchable, tuple[Any, ...]]:
        try:
            bound = self._signature.bind(*args, **keywords)
        except TypeError as error:
            raise TypeError(f"{self._function.__name__}(): {error}") from None
        bound.apply_defaults()
        return self, tuple(bound.arguments.values())

    def _check(self, parameter: inspect.Parameter, value: Any, takes_tensor: bool) -> None:
        what = f"{self._function.__name__}(): {parameter.name}"
        tensor = value.tensor if isinstance(value, _core.Parts) else value
        if takes_tensor and not isinstance(tensor, Tensor):
            raise TypeError(f"{what} takes a tensor, not {type(value).__name__}{advice_for(value)}")
        if not takes_tensor and isinstance(tensor, Tensor):
            raise TypeError(f"{what} is given a tensor, so annotate it, as with Region[read]")
        if isinstance(parameter.annotation, TensorType):
            raise TypeError(f"{what} must be annotated as a Region; only kernels declare shapes")

    def _bind(self, args: tuple[Any, ...]) -> Binding | list[Any]:
        if copies := copy_arrays(args, self._privileges):
            return copies
        complete = len(args) == len(self._parameters)
        defaults = () if complete else self._resolve(args, {})[1][len(args) :]
        privileges = self._privileges
        for parameter, value, privilege in zip(
            self._parameters, args + defaults, privileges, strict=True
        ):
            self._check(parameter, value, privilege is not None)
        if any(privileges[len(args) :]):
            raise TypeError(f"{self._function.__name__}(): a tensor cannot be a default value")
        tensors = [getattr(a, "tensor", a) for a, p in zip(args, privileges, strict=False) if p]
        packer = self._packer(tensors)

        def pack(*given: Any) -> bytes:
            return packer([v for v, p in zip(given + defaults, privileges, strict=True) if not p])

        forks = _core.count_forks()
        if forks not in self._made:
            self._made[forks] = self._create()
        codes = bytes(code_of(p) if p else PACKED for p in privileges[: len(args)])
        return Binding(self._made[forks], codes, pack=pack)


class LibraryTask(Task):
    """What `task` returns if it is given a library."""

    def __init__(self, function: Function, effects: bool, library: str, **symbols: str | None):
        super().__init__(function, effects)
        loaded = ctypes.CDLL(library)
        if not any(symbols.values()):
            symbols["cpu"] = function.__name__
        self._addresses = [
            (ctypes.cast(loaded[name], ctypes.c_void_p).value or 0) if name else 0
            for name in symbols.values()
        ]
        scalars = [
            p for p, tensor in zip(self._parameters, self._privileges, strict=True) if not tensor
        ]
        fields = [(p.name, self._c_type(p)) for p in scalars]
        self._arguments = type("Arguments", (ctypes.Structure,), {"_fields_": fields})

    def _c_type(self, parameter: inspect.Parameter) -> Any:
        kind = parameter.annotation
        if isinstance(kind, DType) and kind.name != "float16" and not kind.is_narrow:
            kind = kind.numpy.type
        if kind in (int, float, bool) or (isinstance(kind, type) and issubclass(kind, np.generic)):
            return np.ctypeslib.as_ctypes_type(np.dtype(kind))
        if isinstance(kind, type) and issubclass(kind, ctypes.Structure):
            return kind
        raise TypeError(
            f"{self._function.__name__}(): annotate {parameter.name} with int, float, bool, "
            "a type such as f32, or a ctypes.Structure"
        )

    def _create(self) -> _core.Task:
        cpu, cuda, maker = self._addresses
        return _core.library_task(self._function.__name__, cpu, cuda, maker, self._effects)

    def _packer(self, tensors: list[Tensor]) -> Callable[[list[Any]], bytes]:
        arguments = self._arguments

        def pack(values: list[Any]) -> bytes:
            packed = arguments(*values)
            for (name, _), value in zip(packed._fields_, values, strict=True):
                kept = getattr(packed, name)
                if type(kept) is int and kept != value:
                    raise OverflowError(f"{name} is {value}, which its type cannot hold")
            return bytes(packed)

        return pack


@overload
def task(function: Function, /) -> Task: ...


@overload
def task(
    *,
    effects: bool = False,
    library: str | os.PathLike[str] | None = None,
    cpu: str | None = None,
    cuda: str | None = None,
    maker: str | None = None,
) -> Callable[[Function], Task]: ...


def task(
    function: Function | None = None,
    /,
    *,
    effects: bool = False,
    library: str | os.PathLike[str] | None = None,
    cpu: str | None = None,
    cuda: str | None = None,
    maker: str | None = None,
) -> Task | Callable[[Function], Task]:
    """Makes a function a task. Calling it launches it, and returns at once.

    A parameter that is annotated as a `Region` takes a tensor, and the function gets its piece as
    a NumPy array. Other arguments are copied at the call. Give `effects` if the function does more
    than write its pieces, such as printing: such tasks run once each, in order on their rank.

    With `library`, the function only declares the parameters. The body is that C library's
    tsr_task_fn of the same name, or those that `cpu` and `cuda` name; or `maker` names a function
    `tsr_task *(tsr_runtime *, tsr_site)`. The other arguments arrive as one struct.

    >>> @ts.task
    ... def scale(x: Region[read_write], by: float):
    ...     x *= by
    >>> x = ts.asarray([1.0, 2.0])
    >>> scale(x, by=3)
    >>> print(x)
    [3. 6.]
    """
    if library is None and (cpu or cuda or maker):
        raise TypeError("cpu, cuda and maker name functions of a library, so give one")

    def decorate(body: Function) -> Task:
        if library is None:
            return Task(body, effects)
        return LibraryTask(body, effects, os.fspath(library), cpu=cpu, cuda=cuda, maker=maker)

    return decorate if function is None else decorate(function)


def get_include() -> str:
    """The folder of Tessera's C headers, for compiling a library of tasks.

    >>> command = f"cc -shared -fPIC -I{ts.get_include()} tasks.c {ts.get_library()}"
    """
    return os.path.join(os.path.dirname(__file__), "include")


def get_library() -> str:
    """The file of the C library that this process uses, for linking a library of tasks.

    >>> "libtessera.so" in ts.get_library()
    True
    """
    return os.path.realpath(_core.library_path())
