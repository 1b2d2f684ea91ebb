"""`@kernel`: binding a call's arguments, and building and keeping the Tile IR for them."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import functools
import inspect
import itertools
import os
import re
import struct
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .. import _core
from .._dtypes import DType, TensorType, dtype_of
from .._guards import Guard
from .._launch import (
    BOOL,
    INTEGER,
    REAL,
    Binding,
    Launchable,
    Privilege,
    advice_for,
    code_of,
    copy_arrays,
    mut,
    privilege_of,
    read,
    read_write,
    write,
)
from .._tensor import Tensor, zeros
from .lowering import Lowering
from .source import Guards, definition_of
from .values import ERRORS, Builder, Extent, Memory, NeedsExtents, Tile, current

Constants = dict[str, Any]
Space = Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Any]]

STAGES = ("tile", "c", "cuda", "ptx", "tile_ir", "hip", "opencl")
MOST_KEPT = 256  # of one kernel's programs, and of its sets of keywords


@dataclasses.dataclass(frozen=True)
class Argument:
    """A declaration in Tile IR. Calls whose declarations are equal can share their kernels."""

    name: str
    dtype: DType
    privilege: type[Privilege] | None = None  # None for a scalar
    extents: tuple[str | int, ...] = ()
    folded: int = 0
    weak: bool = False
    value: Any = dataclasses.field(default=None, compare=False)

    @property
    def code(self) -> int:
        if self.privilege:
            return code_of(self.privilege)
        return {"f": REAL, "b": BOOL}.get(self.dtype.kind, INTEGER)

    @property
    def word(self) -> bytes:
        if self.code == REAL:
            return struct.pack("d", self.value)
        return struct.pack("q", int(np.int64(self.value)))

    @property
    def halo(self) -> tuple[int, ...]:
        return tuple(getattr(self.value, "halo", ())) or (0,) * len(self.extents)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the largest piece."""
        return tuple(n + 2 * width for n, width in zip(self.value.shape, self.halo, strict=True))

    @property
    def view(self) -> tuple[int, tuple[int, ...]]:
        """The type, and the largest piece's shape in its region."""
        shape: list[int] = []
        for dim, extent in enumerate(self.shape):
            shape.append(extent * shape.pop() if self.folded >> dim & 1 else extent)
        return self.dtype.code, tuple(shape) or (1,)


@dataclasses.dataclass
class Program:
    """The kernels in Tile IR for one list of declarations: one for each candidate."""

    kernels: tuple[_core.TileKernel, ...]
    fixed: dict[Extent, int]  # the extents that they took as constants
    guards: tuple[Guard, ...]

    def serves(self, arguments: Sequence[Argument]) -> bool:
        shapes = {each.name: each.shape for each in arguments if each.privilege}
        fits = all(shapes[name][dim] == extent for (name, dim), extent in self.fixed.items())
        return fits and _core.guards_hold(self.guards)


_OPEN = (inspect.Parameter.empty, Any)  # such a parameter takes a tensor or a number


def _privilege_of(annotation: Any) -> type[Privilege] | None:
    """The privilege of a tensor that is given to the parameter, or None if it takes none."""
    if annotation is mut:
        return read_write
    return read if annotation in (*_OPEN, Tensor) else privilege_of(annotation)


def _describe(name: str, annotation: Any, value: Any) -> Argument:
    privilege, is_open = _privilege_of(annotation), annotation in _OPEN
    tensor = value.tensor if isinstance(value, _core.Parts) else value
    if isinstance(tensor, Tensor) and privilege:
        dtype = tensor.dtype
        extents: tuple[str | int, ...] = ("?",) * len(tensor.shape)
        if isinstance(annotation, TensorType):
            dtype, extents = annotation.dtype, annotation.extents
        if len(extents) != len(tensor.shape):
            raise ValueError(f"{name} has shape {tensor.shape}, but is declared as {extents}")
        if dtype is not tensor.dtype:
            raise TypeError(f"{name} holds {tensor.dtype.name}, but is declared as {dtype.name}")
        return Argument(name, dtype, privilege, extents, tensor._folded, value=value)
    is_number = isinstance(value, int | float | np.integer | np.floating | np.bool_)
    if not is_number or (privilege and not is_open):
        wanted = "a tensor or a number" if is_open else "a tensor" if privilege else "a number"
        advice = advice_for(value) if privilege else ""
        if isinstance(value, Tensor) and not value.ndim:
            advice = "; annotate it as a tensor, or pass its .item()"
        raise TypeError(f"{name} must be {wanted}, and not {type(value).__name__}{advice}")
    kind = type(value) if is_open else annotation
    dtype = dtype_of(kind)
    if dtype.kind != "f" and isinstance(value, float | np.floating):
        raise TypeError(f"{name} is declared as {dtype.name}, but is given {value!r}")
    return Argument(name, dtype, weak=kind in (bool, int, float), value=value)


def _check_whole_extents(arguments: Sequence[Argument]) -> None:
    """In "K/tp", K is the whole tensor's extent. Tile IR knows only the pieces."""
    wholes: dict[str, tuple[int, str]] = {}
    for is_shard in (False, True):
        for each in arguments:
            for dim, extent in enumerate(each.extents):
                name, slash, _ = str(extent).replace(" ", "").partition("/")
                if not is_shard and not slash:
                    wholes.setdefault(name, (each.value.shape[dim], each.name))
                elif is_shard and slash and name != "?":
                    length = getattr(each.value, "tensor", each.value).shape[dim]
                    first = (int(name), "that") if name.isdigit() else (length, each.name)
                    wanted, source = wholes.setdefault(name, first)
                    if length != wanted:
                        raise ValueError(
                            f"extent {dim} of {each.name} is declared as {extent}, and {source} "
                            f"makes {name} {wanted}, but the whole tensor has {length}"
                        )


def _declare(builder: Builder, argument: Argument, fixed: dict[Extent, int]) -> Tile:
    name, privilege = argument.name, argument.privilege
    extents = [fixed.get((name, dim), extent) for dim, extent in enumerate(argument.extents)]
    handle = builder.code.declare(
        builder.site,
        name,
        argument.dtype.code,
        ", ".join(map(str, extents)) if privilege else None,
        privilege.privilege if privilege else 0,
        privilege.op if privilege else 0,
        argument.folded,
        argument.weak,
    )
    if not privilege:
        return Tile(builder, handle)
    tensor = Memory(builder, handle)
    shape: list[Any] = list(tensor.shape)
    for dim in (dim for dim, extent in enumerate(tensor.shape) if extent < 0):
        shape[dim] = builder.tile("extent", tensor, axes=(dim,))
        shape[dim].extents = frozenset([(name, dim)])
    tensor.shape = tuple(shape)
    return tensor


def _fix(arguments: Sequence[Argument], wanted: frozenset[Extent]) -> dict[Extent, int]:
    """The values of some extents, and of all that share their names. The first decides."""
    fixed: dict[Extent, int] = {}
    groups: dict[Any, list[tuple[Extent, int]]] = {}
    for each in arguments:
        for dim, label in enumerate(each.extents):
            if not isinstance(label, int):
                group = (each.name, dim) if label == "?" else label
                groups.setdefault(group, []).append(((each.name, dim), each.shape[dim]))
    for members in groups.values():
        if any(extent in wanted for extent, _ in members):
            fixed |= {extent: members[0][1] for extent, _ in members}
    return fixed


def _traceback_at(file: str, line: int, name: str) -> types.TracebackType:
    """An entry for a line that never ran. It has a real instruction, without which IPython hangs,
    and no columns, so that no part of the line is underlined."""
    tree = ast.parse("raise LookupError")
    for node in ast.walk(tree):
        node.__dict__.update(col_offset=-1, end_col_offset=-1)
    try:
        exec(compile(tree, file, "exec").replace(co_name=name, co_firstlineno=line), {})
    except LookupError as raised:
        ours = raised.__traceback__
    assert ours and ours.tb_next
    return ours.tb_next


def _with_lines(error: Exception, lines: Sequence[tuple[str, int, str]]) -> Exception:
    """Puts the kernel's own lines into an error's message and traceback, in place of ours."""
    place = "{}:{}: ".format(*lines[-1])
    if type(error).__module__ == "builtins" and len(error.args) == 1:
        message = str(error.args[0])
        error = type(error)(message if re.match(r".*:\d+: ", message) else place + message)
    traceback = None
    for each in reversed(lines):
        inner, traceback = traceback, _traceback_at(*each)
        traceback.tb_next = inner
    return error.with_traceback(traceback)


@contextlib.contextmanager
def _building(function: types.FunctionType, guards: Guards) -> Iterator[Lowering]:
    code, name = function.__code__, function.__name__
    builder = Builder(name, code.co_filename, definition_of(function).lineno)
    lowering = Lowering(builder, guards)
    token = current.set(builder)
    try:
        yield lowering
        builder.code.finish()
        builder.check()
    except Exception as error:
        lines = [(f.function.__code__.co_filename, f.line, f.name) for f in lowering.frames]
        innermost = lines.pop()[2] if lines else name
        file, line = builder.site
        raise _with_lines(error, [*lines, (os.fsdecode(file), line, innermost)]) from None
    finally:
        current.reset(token)


def _raise_if(error: Any) -> None:
    if isinstance(error, tuple):
        raise ERRORS[error[0]](error[3])


def _call_of(arguments: Sequence[Argument]) -> tuple[tuple[Any, ...], bytes]:
    views = tuple(each.view for each in arguments if each.privilege)
    return views, b"".join(each.word for each in arguments if not each.privilege)


def _capability(arch: int | str) -> int:
    if found := re.fullmatch(r"(?:sm_)?(\d{2,3})a?", str(arch)):
        return int(found[1])
    if found := re.fullmatch(r"gfx([6-9][0-9a-f]{2}|1[0-9a-f]{3})", str(arch)):
        return int(found[1], 16)
    raise ValueError(f'arch must be a name such as "sm_90" or "gfx942", and not {arch!r}')


class Kernel(Launchable):
    """A function in the tile language. Calling it launches it, and `index_launch` takes it too.

    >>> @ts.kernel
    ... def fill(y: ts.mut, *, VALUE=1):
    ...     y[0:2] = VALUE
    >>> isinstance(fill, ts.Kernel), "tessera.tile" in fill.code("tile", ts.zeros(2))
    (True, True)
    """

    def __init__(self, function: Callable[..., None], candidates: Sequence[Constants]) -> None:
        if not isinstance(function, types.FunctionType):
            raise TypeError(f"@kernel takes a function, and not {type(function).__name__}")
        functools.update_wrapper(self, function)
        definition_of(function)  # now, since the file may be edited later
        self._function = function
        self._traced_functions = (function,)  # for the guards of a jit function that calls it
        self._candidates = candidates
        self._programs: dict[tuple[Argument, ...], list[Program]] = {}
        self._by_keywords: dict[Any, Kernel] = {}
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
        if any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in parameters):
            raise TypeError(f"the kernel {function.__name__} cannot have *args or **kwargs")
        self._constants = {each.name: each for each in parameters if each.kind is each.KEYWORD_ONLY}
        self._signature = inspect.Signature([p for p in parameters if p.kind is not p.KEYWORD_ONLY])
        for name in {name for each in candidates for name in each} - self._constants.keys():
            raise TypeError(f"{function.__name__} has no keyword-only parameter {name!r}")

    def __repr__(self) -> str:
        return f"<kernel {self._function.__qualname__}>"

    def __reduce__(self) -> str:
        return self._function.__qualname__

    @contextlib.contextmanager
    def _naming_itself(self) -> Iterator[None]:
        """Adds the kernel's line and name to the error of a call that does not suit it."""
        function = self._function
        try:
            yield
        except (TypeError, ValueError) as error:
            place = f"{function.__code__.co_filename}:{definition_of(function).lineno}"
            raise type(error)(f"{place}: {function.__name__}: {error}") from None

    def _resolve(
        self, args: tuple[Any, ...], keywords: Constants
    ) -> tuple[Kernel, tuple[Any, ...]]:
        if not keywords.keys() <= self._constants.keys():
            others = {name: keywords[name] for name in keywords if name not in self._constants}
            with self._naming_itself():
                bound = self._signature.bind(*args, **others)
            bound.apply_defaults()
            args, keywords = bound.args, {k: v for k, v in keywords.items() if k not in others}
        # Equal values may mean different things, as do 1 and 1.0. The kernel keeps each alive.
        key = tuple([(k, v if type(v) is int else _identity(v)) for k, v in keywords.items()])
        if key not in self._by_keywords:
            if len(self._by_keywords) >= MOST_KEPT:
                self._by_keywords.clear()
            merged = [each | keywords for each in self._candidates]
            distinct = {tuple(map(_identity, each.values())): each for each in merged}
            self._by_keywords[key] = Kernel(self._function, list(distinct.values()))
        return self._by_keywords[key], args

    @functools.cached_property
    def _annotations(self) -> dict[str, Any]:
        """Of the parameters that are not constants. They may name what follows the decorator."""
        given = inspect.get_annotations(self._function, eval_str=True)
        return {
            name: given.get(name, inspect.Parameter.empty) for name in self._signature.parameters
        }

    def _copy_arrays(self, args: tuple[Any, ...]) -> list[Any] | None:
        with self._naming_itself():
            return copy_arrays(args, [*map(_privilege_of, self._annotations.values())])

    def _arguments(self, args: tuple[Any, ...]) -> tuple[Argument, ...]:
        with self._naming_itself():
            bound = self._signature.bind(*args)
            bound.apply_defaults()
            arguments = tuple(
                _describe(name, self._annotations[name], value)
                for name, value in bound.arguments.items()
            )
            if any(each.privilege for each in arguments[len(args) :]):
                raise TypeError("a tensor cannot be a default")
            _check_whole_extents(arguments)
        return arguments

    def _build_candidate(
        self,
        arguments: Sequence[Argument],
        chosen: Constants,
        fixed: dict[Extent, int],
        guards: Guards,
    ) -> _core.TileKernel:
        with _building(self._function, guards) as lowering:
            builder = lowering.builder
            variables: Constants = {x.name: _declare(builder, x, fixed) for x in arguments}
            for name, parameter in self._constants.items():
                value = chosen.get(name, parameter.default)
                if value is parameter.empty:
                    raise TypeError(f"{self._function.__name__} needs the keyword {name!r}")
                variables[name] = guards.freeze(value)
                # The tuner takes only integers, so it gets the position of any other value.
                values = [each.get(name, parameter.default) for each in self._candidates]
                identities = [_identity(each) for each in values]
                if len(set(identities)) > 1:
                    is_plain = all(type(each) is int and abs(each) < 2**31 for each in values)
                    number = value if is_plain else identities.index(_identity(value))
                    builder.code.parameter(builder.site, name, number)
            if lowering.run(self._function, variables) is not None:
                raise TypeError("a kernel returns nothing; store its results in a tensor")
        return builder.code

    def _build(self, arguments: Sequence[Argument], wanted: frozenset[Extent]) -> Program:
        fixed, guards = _fix(arguments, wanted), Guards()
        kernels, refusals = [], []
        for chosen in self._candidates:
            try:
                kernels.append(self._build_candidate(arguments, chosen, fixed, guards))
            except NeedsExtents as needed:
                return self._build(arguments, wanted | needed.extents)
            except AssertionError as refusal:
                refusals.append(refusal)
        if not kernels:
            raise refusals[0]
        return Program(tuple(kernels), fixed, guards.all())

    def _program(self, arguments: tuple[Argument, ...]) -> Program:
        key = tuple(dataclasses.replace(each, value=None) for each in arguments)
        programs = self._programs.setdefault(key, [])
        program = next((each for each in programs if each.serves(arguments)), None)
        if program is None:
            program = self._build(arguments, _folded_extents(arguments))
            programs[:] = [program, *programs[:MOST_KEPT]]
        # Halos are cut off at a tensor's ends, so only the task knows those pieces' extents.
        if not any(any(each.halo) for each in arguments):
            _raise_if(program.kernels[0].check(*_call_of(arguments)))
        return program

    def _bind(self, args: tuple[Any, ...]) -> Binding | list[Any]:
        if copies := self._copy_arrays(args):
            return copies
        arguments = self._arguments(args)
        program = self._program(arguments)
        codes = bytes(each.code for each in arguments[: len(args)])
        defaults = b"".join(each.word for each in arguments[len(args) :])
        return Binding(_core.tile_task(program.kernels), codes, defaults, guards=program.guards)

    def _prepare(self, args: Any, keywords: Constants) -> tuple[Program, tuple[Argument, ...]]:
        self, args = self._resolve(args, keywords)
        arguments = self._arguments(tuple(self._copy_arrays(args) or args))
        return self._program(arguments), arguments

    def code(self, stage: str, /, *args: Any, arch: int | str = "sm_90", **keywords: Any) -> str:
        """The code for these arguments, at one stage of compiling.

        The stages are "tile", "c", "opencl", and for the GPU `arch`, "cuda", "ptx", "tile_ir" and
        "hip". A tuned kernel shows its first candidate, unless keywords choose another.

        >>> @ts.kernel
        ... def grow(y: ts.mut):
        ...     y[0:8] = ts.exp(y[0:8])
        >>> "exp_f64" in grow.code("c", ts.zeros(8))
        True
        """
        if stage not in STAGES:
            raise ValueError(f"the stage must be one of {STAGES}, and not {stage!r}")
        if stage == "ptx":
            return self._run_lint(args, keywords, arch, "--stage=ptx")
        text = self._prepare(args, keywords)[0].kernels[0].code(stage, _capability(arch))
        _raise_if(text)
        return str(text)

    def lint(self, /, *args: Any, arch: int | str = "sm_90", **keywords: Any) -> str:
        """The report of `tsr-lint` on a call: registers, spills, occupancy, banks and roofline.

        It needs NVRTC or hiprtc, but no GPU. Arguments and keywords are as for `code`.

        >>> @ts.kernel
        ... def grow(y: ts.mut):
        ...     y[0:8] = ts.exp(y[0:8])
        >>> grow.lint(ts.zeros(8), arch="sm_91")  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        ValueError: tsr-lint: --arch 91 is not among those that it knows: 75 80 ...
        """
        return self._run_lint(args, keywords, arch)

    def _run_lint(self, args: Any, keywords: Constants, arch: int | str, *options: str) -> str:
        from .lint import run_lint  # whose imports would slow down that of the package

        program, arguments = self._prepare(args, keywords)
        for each in arguments:
            if each.privilege:
                options += (f"--arg={each.name}={'x'.join(map(str, each.view[1]))}",)
            elif each.code != REAL:
                options += (f"--arg={each.name}={int(each.value)}",)
        text = str(program.kernels[0].code("tile", 0))
        name = arch if str(arch).startswith("gfx") else _capability(arch)
        return run_lint(text, f"--arch={name}", *options)

    def compile(self, /, *args: Any, arch: int | str, **keywords: Any) -> None:
        """Compiles a call for a GPU, such as "sm_90", into the cache on disk that jobs then use.

        It needs NVRTC or hiprtc, but no GPU. Only the tensors' types and shapes matter, and `zeros`
        takes no memory. Candidates that this GPU cannot run are left out, and it raises if all are.

        >>> @ts.kernel
        ... def grow(y: ts.mut):
        ...     y[0:8] = ts.exp(y[0:8])
        >>> grow.compile(ts.zeros(8), arch="hopper")
        Traceback (most recent call last):
        ValueError: arch must be a name such as "sm_90" or "gfx942", and not 'hopper'
        """
        from concurrent.futures import ThreadPoolExecutor  # as in _run_lint

        program, arguments = self._prepare(args, keywords)
        call = (*_call_of(arguments), _capability(arch))
        # This thread only waits, so that Ctrl-C interrupts it at once.
        pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
        try:
            errors = list(pool.map(lambda each: each.compile(*call), program.kernels))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        if all(errors):
            _raise_if(errors[0])


def _identity(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_identity, value))
    return repr(value) if isinstance(value, int | float | str) else ("id", id(value))


def _folded_extents(arguments: Sequence[Argument]) -> frozenset[Extent]:
    """A region does not show these, so they are always constants."""
    return frozenset(
        (each.name, dim) for each in arguments for dim in range(8) if each.folded >> dim & 1
    )


class KernelDecorator:
    """`@kernel` compiles a function in the tile language, which docs/tile.md describes.

    Tensors may only be read, unless they are annotated with `mut` or a `Region`. Keyword-only
    parameters are constants of the compiled code.

    >>> @ts.kernel
    ... def axpy(a: float, x: ts.f64["N"], y: ts.mut[ts.f64["N"]], *, TILE=1024):
    ...     for (i,) in ts.tile.grid(x.shape, (TILE,)):
    ...         y[i : i + TILE] += a * x[i : i + TILE]
    >>> y = ts.asarray([1.0, 1.0])
    >>> axpy(2, ts.asarray([1.0, 2.0]), y)
    >>> np.asarray(y).tolist()
    [3.0, 5.0]
    """

    def __call__(self, function: Callable[..., None], /) -> Kernel:
        return Kernel(function, [{}])

    def autotune(self, space: Space) -> Callable[[Callable[..., None]], Kernel]:
        """Lets the runtime time candidates on each new shape, and keep the fastest in its cache.

        `space` has the values of each keyword-only parameter, or is a list of combinations. A
        candidate that fails an `assert` on constants is left out.

        >>> @ts.kernel.autotune(space=dict(TILE=[64, 256]))
        ... def count(y: ts.mut, *, TILE):
        ...     for i in ts.tile.grid(len(y), TILE):
        ...         y[i : i + TILE] += 1
        >>> y = ts.zeros(300)
        >>> count(y)
        >>> float(np.asarray(y).sum())
        300.0
        """
        if isinstance(space, Mapping):
            candidates = [
                dict(zip(space, x, strict=True)) for x in itertools.product(*space.values())
            ]
        else:
            candidates = [dict(each) for each in space]
        if not candidates:
            raise ValueError("the space has no candidates")
        return lambda function: Kernel(function, candidates)


kernel = KernelDecorator()


class _Bound(Launchable):
    """Launches with a binding that is already made."""

    def __init__(self, binding: Binding) -> None:
        self._binding = binding

    def _bind(self, args: tuple[Any, ...]) -> Binding:
        return self._binding


def evaluate(function: Any, tensors: Sequence[Tensor]) -> Tensor:
    """See tile.evaluate."""
    arguments = [_describe(f"argument{n}", Tensor, each) for n, each in enumerate(tensors)]
    fixed = _fix(arguments, frozenset((each.name, d) for each in arguments for d in range(8)))
    with _building(function, Guards()) as lowering:
        builder = lowering.builder
        inputs = [_declare(builder, each, fixed) for each in arguments]
        value = builder.operand(lowering.call(function, inputs, {}))
        result = zeros(value.shape, value.dtype)
        arguments.append(Argument("result", value.dtype, write, value.shape, result._folded))
        builder.emit("store", _declare(builder, arguments[-1], {}), *[0] * value.ndim, value)
    codes = bytes(each.code for each in arguments)
    _Bound(Binding(_core.tile_task((builder.code,)), codes))(*tensors, result)
    return result
