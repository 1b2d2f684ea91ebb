"""The walk over a kernel's syntax tree, which builds its Tile IR.

The walk interprets the function. A variable holds either a constant, which is an ordinary Python
value, or a Tile, which stands for a value that is computed when the kernel runs. Whatever depends
only on constants is decided here: such an `if` keeps one branch, a loop over a tuple is unrolled,
and helper functions are inlined. The rest becomes grids, loops and branches of Tile IR.

Tile IR is in SSA form, so a loop or a branch must list the variables that it changes. Those are
only known once its body has been walked. So the walk starts with a guess, and if that turns out to
be wrong, cancels the body and walks it again.
"""

from __future__ import annotations

import ast
import dataclasses
import enum
import functools
import inspect
import itertools
import operator
import os
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from .._dtypes import DType, dtype_by_code
from . import composites, functions
from .language import Allocator, Grid, Range, tile
from .source import Definition, Guards, definition_of
from .values import NUMBERS, Builder, Memory, Selection, Tile, apply

MOST_UNROLLED = 16  # iterations of Python's range, counting those of the ranges around it
MOST_CALLS = 40  # helper functions inside each other

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.MatMult: operator.matmul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda x, values: x in values,
    ast.NotIn: lambda x, values: x not in values,
}

# Constants that cannot change, so that computing with them leaves nothing to guard.
_IMMUTABLE = (*NUMBERS, str, range, slice, frozenset, enum.Enum, type, DType, np.dtype, Allocator)
_IMMUTABLE_TOO = (Tile, tuple, types.NoneType, types.MappingProxyType, types.FunctionType)
_LIBRARIES = ("tessera", "numpy", "math")
_SEQUENCE_BUILTINS = (enumerate, zip, reversed, tuple, list, sorted)

# NumPy's functions that make arrays. Unlike tile.zeros, they give f64 by default.
_CREATORS: dict[str, Callable[..., Any]] = {
    "arange": tile.arange,
    "tile": tile,
    "zeros": lambda shape, dtype=None: tile.zeros(shape, dtype or float),
    "ones": lambda shape, dtype=None: tile.ones(shape, dtype or float),
    "full": lambda shape, fill_value, dtype=None: tile.full(
        shape, fill_value, dtype or (float if isinstance(fill_value, float) else None)
    ),
}

_CONVERSIONS: dict[int, Callable[[Any], str]] = {ord("r"): repr, ord("s"): str, ord("a"): ascii}

Path = tuple[Any, ...]  # a variable's name, and then positions in nested tuples
Variables = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Undefined:
    """The value of a variable that cannot be read, with the reason."""

    reason: str
    error: type[Exception] = UnboundLocalError


@dataclasses.dataclass
class Frame:
    """One call of the kernel or of a helper. Its result is the variable "return"."""

    function: types.FunctionType  # which has the globals and closure cells
    name: str
    variables: Variables
    line: int
    outer: Frame | None = None  # around a function that is defined inside a kernel
    loops: int = 0  # that are open in this function


@dataclasses.dataclass(frozen=True, eq=False)
class LocalFunction:
    """A def or a lambda inside a kernel."""

    definition: Definition
    signature: inspect.Signature
    frame: Frame


class Exit(enum.Enum):
    """How a list of statements ended."""

    END = "continue"
    BREAK = "break"
    RETURN = "return"


def _walk_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in nodes:
        yield node
        if not isinstance(node, Definition | ast.comprehension):
            yield from _walk_scope(ast.iter_child_nodes(node))


def _assigned(nodes: Iterable[ast.AST]) -> list[str]:
    names = set()
    for node in _walk_scope(nodes):
        if isinstance(node, ast.FunctionDef):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return sorted(names)


def _leaves_early(node: ast.AST) -> bool:
    if isinstance(node, ast.If):
        return any(map(_leaves_early, node.body + node.orelse))
    return isinstance(node, ast.Continue | ast.Break) or any(
        isinstance(each, ast.Return) for each in _walk_scope([node])
    )


def _leaves(value: Any, path: Path) -> dict[Path, Any]:
    if not isinstance(value, tuple) or not value:
        return {path: value}
    return {k: v for n, item in enumerate(value) for k, v in _leaves(item, (*path, n)).items()}


def _rebuild(value: Any, path: Path, leaves: dict[Path, Any]) -> Any:
    if not isinstance(value, tuple) or not value:
        return leaves.get(path, value)
    items = [_rebuild(item, (*path, n), leaves) for n, item in enumerate(value)]
    return getattr(type(value), "_make", tuple)(items)


def _is_number(value: Any) -> bool:
    return isinstance(value, (Tile, *NUMBERS)) and not isinstance(value, Memory)


def _is_same(a: Any, b: Any) -> bool:
    is_literal = type(a) is type(b) and isinstance(a, (*NUMBERS, str))
    return a is b or (is_literal and repr(a) == repr(b))


def _has_tiles(value: Any) -> bool:
    return any(isinstance(leaf, Tile) for leaf in _leaves(value, ()).values())


def _library_of(value: Any) -> str | None:
    """The package of a module or a function, if it is one whose names never change."""
    name = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
    package = "numpy" if isinstance(value, np.ufunc) else str(name).partition(".")[0]
    return package if package in _LIBRARIES else None


def _immutable(value: Any) -> Any:
    if not isinstance(value, _IMMUTABLE + _IMMUTABLE_TOO):
        raise TypeError(f"a kernel cannot compute with an object of type {type(value).__name__}")
    return value


def _condition(value: Any) -> Tile | bool:
    if not isinstance(value, Tile):
        return bool(_immutable(value))
    if value.size != 1:
        raise ValueError("the truth of a tile is ambiguous; use where, any or all")
    return value


class Lowering:
    """Walks one kernel, with the helpers that it calls."""

    def __init__(self, builder: Builder, guards: Guards) -> None:
        self.builder = builder
        self.guards = guards
        self.frames: list[Frame] = []
        self.open_bodies = 0
        self.unrolled = 1
        self.joined: dict[ast.AST, list[Path]] = {}  # the latest guess for each branch

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def at(self, node: ast.stmt | ast.expr) -> None:
        self.frame.line = node.lineno
        self.builder.site = (os.fsencode(self.frame.function.__code__.co_filename), node.lineno)

    def unsupported(self, node: ast.stmt | ast.expr, what: str | None = None) -> NoReturn:
        self.at(node)
        what = what or f"`{ast.unparse(node).splitlines()[0]}`"
        raise SyntaxError(f"{what} is not supported in a kernel")

    # ---- Functions ----

    def run(self, function: types.FunctionType, arguments: Variables) -> Any:
        self.guards.attribute(function, "__code__")
        definition = definition_of(function)
        return self.enter(definition, Frame(function, function.__name__, arguments, 0))

    def enter(self, definition: Definition, frame: Frame) -> Any:
        if len(self.frames) == MOST_CALLS:
            raise RecursionError("helper functions are inlined, so a constant must end a recursion")
        self.frames.append(frame)
        self.at(definition)
        if isinstance(definition, ast.Lambda):
            result = self.evaluate(definition.body)
        else:
            unset: Any = Undefined("is used before it is given a value")
            frame.variables = dict.fromkeys(_assigned(definition.body), unset) | frame.variables
            frame.variables["return"] = None
            self.block(definition.body)
            result = frame.variables["return"]
            if isinstance(result, Undefined):
                raise TypeError(f"the result of {frame.name} {result.reason}")
        self.frames.pop()
        return result

    def define(self, node: Definition) -> LocalFunction:
        given, parameter = node.args, inspect.Parameter
        if getattr(node, "decorator_list", None) or given.vararg or given.kwarg:
            self.unsupported(node, "an inner function with a decorator, *args or **kwargs")
        positional = given.posonlyargs + given.args
        defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults
        parameters = [
            parameter(
                each.arg,
                parameter.POSITIONAL_OR_KEYWORD if each in positional else parameter.KEYWORD_ONLY,
                default=self.evaluate(default) if default else parameter.empty,
            )
            for each, default in zip(
                positional + given.kwonlyargs, defaults + given.kw_defaults, strict=True
            )
        ]
        return LocalFunction(node, inspect.Signature(parameters), self.frame)

    def call(self, callee: Any, args: Sequence[Any], options: Variables) -> Any:
        def bind(signature: inspect.Signature) -> Variables:
            bound = signature.bind(*args, **options)
            bound.apply_defaults()
            return {name: self.guards.freeze(value) for name, value in bound.arguments.items()}

        if isinstance(callee, LocalFunction):
            name, outer = getattr(callee.definition, "name", "<lambda>"), callee.frame
            frame = Frame(outer.function, name, bind(callee.signature), 0, outer)
            return self.enter(callee.definition, frame)
        if isinstance(callee, functools.partial):
            fixed = dict(self.guards.freeze(callee.keywords))
            return self.call(
                callee.func, (*self.guards.freeze(callee.args), *args), fixed | options
            )
        if isinstance(callee, DType) or (
            isinstance(callee, type) and issubclass(callee, np.number)
        ):
            return self.builder.tile("convert", *args, dtype=callee)
        if (library := _library_of(callee)) and callable(callee):
            return self.call_library(library, callee, args, options)
        if isinstance(callee, types.MethodType):
            return self.call(callee.__func__, (callee.__self__, *args), options)
        if isinstance(callee, types.FunctionType):
            self.guards.attribute(callee, "__defaults__")
            self.guards.attribute(callee, "__kwdefaults__")
            return self.run(callee, bind(inspect.signature(callee, follow_wrapped=False)))
        if isinstance(callee, type) and issubclass(callee, tuple) and hasattr(callee, "_fields"):
            return callee(*args, **options)
        return self.call_builtin(callee, args, options)

    def call_library(
        self, library: str, callee: Any, args: Sequence[Any], options: Variables
    ) -> Any:
        module, name = getattr(callee, "__module__", ""), getattr(callee, "__name__", "")
        if str(module).startswith(f"{__package__}.") and not hasattr(callee, "autotune"):
            return callee(*args, **options)
        if name in _CREATORS:
            return _CREATORS[name](*args, **options)
        if library == "math" and (name == "prod" or not _has_tiles(tuple(args))):
            return callee(*map(_immutable, args), **options)
        if name in ("finfo", "iinfo", "dtype"):
            return callee(*args, **options)
        if library == "math" and name == "pow":
            args = [self.as_python_number(float, self.builder.operand(x)) for x in args]
        # The remainder of the module math is not NumPy's.
        if name not in composites.BY_NAME or (library, name) == ("math", "remainder"):
            raise TypeError(f"{name or callee} cannot be called in a kernel")
        result = composites.BY_NAME[name](*args, **options)
        rounds = library == "math" and name in ("floor", "ceil", "trunc")
        return self.call_builtin(int, [result], {}) if rounds else result

    def call_builtin(self, callee: Any, args: Sequence[Any], options: Variables) -> Any:
        is_dynamic = _has_tiles(tuple(args))
        if isinstance(ufunc := getattr(callee, "__self__", None), np.ufunc):
            return composites.fold_by_ufunc(ufunc.__name__, callee.__name__, *args, **options)
        if callee is getattr and len(args) == 2:
            return self.attribute(*args)
        if callee is len and isinstance(args[0], Tile) and args[0].shape:
            return args[0].shape[0]
        if callee is isinstance:
            return isinstance(*args)
        args = [_immutable(each) for each in args]
        if callee is range:
            return tile.range(*args) if is_dynamic else range(*args)
        if callee in (min, max) and is_dynamic and not options:
            operands = tuple(args[0]) if len(args) == 1 else args
            return functools.reduce(functions.BY_NAME[callee.__name__ + "imum"], operands)
        if callee in (int, float, bool) and is_dynamic:
            return self.as_python_number(callee, *args)
        if callee is divmod:
            return args[0] // args[1], args[0] % args[1]
        if callee in _SEQUENCE_BUILTINS:
            return tuple(callee(*args, **options))
        pure = (abs, all, any, bool, float, int, len, max, min, pow, round, slice, sum)
        owner = getattr(callee, "__self__", None)
        if callee in pure or isinstance(owner, (*NUMBERS, str, tuple, types.MappingProxyType)):
            return self.guards.freeze(callee(*args, **options))
        raise TypeError(f"{getattr(callee, '__name__', callee)} cannot be called in a kernel")

    def as_python_number(self, kind: type, x: Tile) -> Tile:
        if x.shape:
            raise TypeError(f"{kind.__name__}() needs a scalar; convert a tile with astype")
        if kind is bool:
            return apply("not_equal", x, 0)
        if x.type[2] and (kind is float or x.is_integer):
            return apply("multiply", x, kind(1))
        return x.astype(np.dtype(kind))

    # ---- Statements ----

    def block(self, statements: list[ast.stmt]) -> Exit:
        for n, node in enumerate(statements):
            self.at(node)
            match node:
                case ast.Return(value):
                    self.frame.variables["return"] = self.evaluate(value) if value else None
                    return Exit.RETURN
                case ast.Break():
                    return Exit.BREAK
                case ast.Continue():
                    return Exit.END
                case ast.If(test, body, orelse):
                    # If a branch may leave early, what follows the `if` becomes part of both.
                    is_last = _leaves_early(node)
                    rest = statements[n + 1 :] if is_last else []
                    bodies = [functools.partial(self.block, each + rest) for each in (body, orelse)]
                    exit = self.choose(node, self.evaluate(test), *bodies)
                    if is_last:
                        return exit
                case ast.For(orelse=[]):
                    if self.loop(node) is Exit.RETURN:
                        return Exit.RETURN
                case _:
                    self.statement(node)
        return Exit.END

    def statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(value):
                self.evaluate(value)
            case ast.Assign(targets, value):
                result = self.evaluate(value)
                for target in targets:
                    self.assign(target, result)
            case ast.AnnAssign(target=target, value=value):
                if value:
                    self.assign(target, self.evaluate(value))
            case ast.AugAssign():
                self.update(node)
            case ast.FunctionDef(name):
                self.frame.variables[name] = self.define(node)
            case ast.Assert(test, message):
                holds = self.evaluate(test)
                text = str(self.evaluate(message)) if message else f"assert {ast.unparse(test)}"
                if isinstance(holds, Tile):
                    self.builder.emit("assert", holds, text=text)
                elif not _condition(holds):
                    raise AssertionError(text)
            case ast.Pass():
                pass
            case _:
                self.unsupported(node)

    def assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self.frame.variables[name] = value
            case ast.Tuple(items) | ast.List(items):
                values = list(_immutable(value))
                for n, item in enumerate(items):
                    if isinstance(item, ast.Starred) and len(values) >= len(items) - 1:
                        end = n + len(values) - len(items) + 1
                        values[n:end] = [tuple(values[n:end])]
                if len(values) != len(items):
                    raise ValueError(f"{len(values)} values cannot be unpacked into {len(items)}")
                for item, each in zip(items, values, strict=True):
                    self.assign(item.value if isinstance(item, ast.Starred) else item, each)
            case ast.Subscript():
                self.selection(target).store(value)
            case _:
                self.unsupported(target, f"assignment to `{ast.unparse(target)}`")

    def subscript(self, node: ast.Subscript) -> tuple[Any, Any]:
        base, key = self.evaluate(node.value), self.evaluate(node.slice)
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        for part in parts if isinstance(base, Memory) else ():
            for bound in (part.lower, part.upper) if isinstance(part, ast.Slice) else (part,):
                match bound:
                    case ast.UnaryOp(ast.USub(), ast.Constant()):
                        raise IndexError("a negative index does not count from a tensor's end")
        self.at(node)
        return base, key

    def selection(self, node: ast.Subscript) -> Selection:
        base, key = self.subscript(node)
        if isinstance(base, Tile) and not isinstance(base, Memory):
            raise TypeError("a tile cannot be changed; make a new one with where, or use tshared")
        if not isinstance(base, Memory):
            raise TypeError("a kernel can assign only to items of tensors and of shared buffers")
        return Selection(base, key)

    def update(self, node: ast.AugAssign) -> None:
        compute = _OPERATORS[type(node.op)]
        if isinstance(node.target, ast.Subscript):
            selection = self.selection(node.target)
        elif isinstance(old := self.evaluate(node.target), Memory):
            selection = Selection(old, ...)
        else:
            self.assign(
                node.target, compute(_immutable(old), _immutable(self.evaluate(node.value)))
            )
            return
        value = self.builder.operand(self.evaluate(node.value))
        self.at(node)
        base = selection.base
        if base.dtype.kind != "f" and (value.dtype.kind == "f" or isinstance(node.op, ast.Div)):
            raise TypeError(
                f"floats cannot be combined into {base.dtype.name}; convert them with astype"
            )
        if isinstance(node.op, ast.Sub):
            selection.store(-value.astype(base.dtype), "sum")
        elif isinstance(node.op, ast.Add | ast.Mult):
            selection.store(value, "sum" if isinstance(node.op, ast.Add) else "prod")
        else:
            selection.store(compute(selection.load(), value))

    # ---- Branches ----

    def choose(self, node: ast.stmt | ast.expr, test: Any, *bodies: Callable[[], Exit]) -> Exit:
        self.at(node)
        condition = _condition(test)
        if isinstance(condition, bool):
            return bodies[not condition]()
        frame, before = self.frame, self.frame.variables
        self.open_bodies += 1
        while True:
            guess = self.joined.get(node, [])
            opener = self.builder.emit("if", condition)
            first = self.walk_branch(node, bodies[0], before)
            leaves = {k: v for name in first for k, v in _leaves(first[name], (name,)).items()}
            guess = [path for path in guess if _is_number(leaves.get(path))]
            self.builder.emit("yield", *(leaves[path] for path in guess))
            after, needed = self.join(first, self.walk_branch(node, bodies[1], before))
            if list(needed) == guess:
                break
            self.builder.code.cancel()
            self.joined[node] = list(needed)
        self.builder.emit("yield", *needed.values())
        self.open_bodies -= 1
        results = {path: self.result(opener, n) for n, path in enumerate(needed)}
        frame.variables = {name: _rebuild(value, (name,), results) for name, value in after.items()}
        return Exit.END

    def walk_branch(
        self, node: ast.stmt | ast.expr, body: Callable[[], Exit], before: Variables
    ) -> Variables:
        self.frame.variables = dict(before)
        exit = body()
        if exit is not Exit.END and self.frame.loops:
            self.unsupported(node, f"`{exit.value}` from a loop, on a run-time condition,")
        self.at(node)
        return self.frame.variables

    def join(self, first: Variables, second: Variables) -> tuple[Variables, dict[Path, Any]]:
        """The variables after a branch, and the second body's values that become its results."""
        after: Variables = {}
        needed: dict[Path, Any] = {}
        for name in sorted(first):
            a, b = _leaves(first[name], (name,)), _leaves(second[name], (name,))
            differ = {path: b.get(path) for path in a if not _is_same(a[path], b.get(path))}
            after[name] = first[name]
            if a.keys() == b.keys() and all(self.common_type(a[p], b[p]) for p in differ):
                needed |= differ
            elif isinstance(first[name], Undefined) or isinstance(second[name], Undefined):
                after[name] = Undefined(f"is not set by both branches at line {self.frame.line}")
            else:
                reason = f"has types or shapes that disagree after line {self.frame.line}"
                after[name] = Undefined(reason, TypeError)
        return after, needed

    def common_type(self, a: Any, b: Any) -> tuple[int, tuple[int, ...], bool] | None:
        if not _is_number(a) or not _is_number(b):
            return None
        return self.builder.code.common_type(*(self.builder.operand(x).handle for x in (a, b)))

    def result(self, opener: int, n: int) -> Tile:
        return Tile(self.builder, self.builder.code.result(opener, n))

    def argument(self, opener: int, n: int) -> Tile:
        return Tile(self.builder, self.builder.code.argument(opener, n))

    def select(self, node: ast.expr, test: Any, *sides: Callable[[], Any]) -> Any:
        """A conditional expression. Only the chosen side runs."""

        def run(side: Callable[[], Any]) -> Exit:
            value = side()
            self.frame.variables["if"] = value
            return Exit.END

        self.choose(node, test, *(functools.partial(run, side) for side in sides))
        value = self.frame.variables.pop("if")
        if isinstance(value, Undefined):
            raise TypeError("the two sides have types or shapes that disagree")
        return value

    # ---- Loops ----

    def loop(self, node: ast.For) -> Exit:
        over = self.evaluate(node.iter)
        self.at(node)
        frame, exit = self.frame, Exit.END

        def body(index: Any) -> None:
            self.assign(node.target, index)
            if (exit := self.block(node.body)) is not Exit.END:
                self.unsupported(node, f"`{exit.value}` from this loop")
            self.at(node)

        if isinstance(over, range) and len(over) * self.unrolled > MOST_UNROLLED:
            over = Range(over.start, over.stop, over.step)
        frame.loops += 1
        if isinstance(over, Grid):
            self.grid(node, over, body)
        elif isinstance(over, Range):
            self.serial_loop(node, over, body)
        else:
            outside, items = self.unrolled, tuple(_immutable(over))
            self.unrolled *= len(items)
            for item in items:
                self.assign(node.target, item)
                if (exit := self.block(node.body)) is not Exit.END:
                    break
            self.unrolled = outside
        frame.loops -= 1
        return exit

    def changed_by(self, node: ast.For) -> list[str]:
        """The variables that a loop assigns. `buffer += x` changes the buffer, and not the name."""
        updated = [x.target for x in _walk_scope(node.body) if isinstance(x, ast.AugAssign)]
        names = [x for x in _walk_scope([node]) if isinstance(x, ast.Name) and x not in updated]
        rebound = {x.id for x in names if isinstance(x.ctx, ast.Store)}
        variables = self.frame.variables
        return [
            n for n in _assigned([node]) if n in rebound or not isinstance(variables[n], Memory)
        ]

    def grid(self, node: ast.For, over: Grid, body: Callable[[Any], None]) -> None:
        def nest(indices: tuple[Tile, ...]) -> None:
            if (d := len(indices)) == len(over.extents):
                body(indices if over.gives_tuples else indices[0])
            else:
                axis = Range(0, over.extents[d], over.steps[d])
                self.serial_loop(node, axis, lambda index: nest((*indices, index)))

        if self.open_bodies:
            nest(())
            return
        reason = f"is assigned in the grid at line {node.lineno}, whose iterations are independent"
        private = dict.fromkeys(self.changed_by(node), Undefined(reason))
        hints = {"warps": over.warps, "cluster": over.cluster}
        opener = self.builder.emit("grid", *over.extents, steps=over.steps, **hints)
        self.open_bodies += 1
        before = self.frame.variables | private
        self.frame.variables = dict(before)
        nest(tuple(self.argument(opener, d) for d in range(len(over.extents))))
        self.builder.emit("yield")
        self.open_bodies -= 1
        self.frame.variables = before

    def serial_loop(self, node: ast.For, over: Range, body: Callable[[Any], None]) -> None:
        frame, names = self.frame, self.changed_by(node)
        before = dict(frame.variables)
        for name in names:
            if isinstance(before[name], Undefined) or name in _assigned([node.target]):
                before[name] = Undefined(f"has a value only inside the loop at line {node.lineno}")
        self.open_bodies += 1
        while True:
            leaves = {k: v for name in names for k, v in _leaves(before[name], (name,)).items()}
            carried = {k: self.builder.operand(v) for k, v in leaves.items() if _is_number(v)}
            bounds = (over.start, over.stop, over.step)
            opener = self.builder.emit("for", *bounds, *carried.values(), stages=over.stages)
            inside = {path: self.argument(opener, 1 + n) for n, path in enumerate(carried)}
            frame.variables = {k: _rebuild(v, (k,), inside) for k, v in before.items()}
            body(self.argument(opener, 0))

            last: dict[Path, Any] = {}
            wider, broken = {}, []
            for name in (name for name in names if not isinstance(before[name], Undefined)):
                start, end = _leaves(before[name], (name,)), _leaves(frame.variables[name], (name,))
                last |= end
                for path in start:
                    common = self.common_type(carried.get(path), end.get(path))
                    if start.keys() != end.keys() or not (
                        common or _is_same(start[path], end[path])
                    ):
                        broken.append(name)
                    elif common and common != carried[path].type:
                        wider[path] = common
            if not wider and not broken:
                break
            self.builder.code.cancel()
            widened = {path: self.widen(carried[path], *wider[path]) for path in wider}
            before = {k: _rebuild(v, (k,), widened) for k, v in before.items()}
            reason = f"changes its type or shape in the loop at line {node.lineno}"
            before |= dict.fromkeys(broken, Undefined(reason, TypeError))
        self.builder.emit("yield", *(last[path] for path in carried))
        self.open_bodies -= 1
        results = {path: self.result(opener, n) for n, path in enumerate(carried)}
        frame.variables = {k: _rebuild(v, (k,), results) for k, v in before.items()}

    def widen(self, x: Tile, code: int, shape: tuple[int, ...], weak: bool) -> Tile:
        dtype = dtype_by_code(code)
        if weak:
            return self.builder.tile("multiply", x, 1.0 if dtype.kind == "f" else 1)
        return self.builder.tile("broadcast", x, shape=shape, dtype=dtype)

    # ---- Expressions ----

    def evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                self.at(node)
                return self.lookup(name)
            case ast.Attribute(value, name):
                return self.attribute(self.evaluate(value), name)
            case ast.Tuple(items) | ast.List(items):
                return self.evaluate_all(items)
            case ast.Slice(lower, upper, step):
                return slice(*(self.evaluate(x) if x else None for x in (lower, upper, step)))
            case ast.Subscript():
                base, key = self.subscript(node)
                return self.guards.freeze(_immutable(base)[key])
            case ast.UnaryOp(ast.Not(), operand):
                test = _condition(self.evaluate(operand))
                return apply("logical_not", test) if isinstance(test, Tile) else not test
            case ast.UnaryOp(kind, operand):
                return self.operate(node, kind, self.evaluate(operand))
            case ast.BinOp(left, kind, right):
                return self.operate(node, kind, self.evaluate(left), self.evaluate(right))
            case ast.Compare(left, kinds, others):
                values = [self.evaluate(each) for each in (left, *others)]
                pairs = zip(kinds, itertools.pairwise(values), strict=True)
                return functools.reduce(
                    operator.and_, [self.operate(node, k, *x) for k, x in pairs]
                )
            case ast.BoolOp(_, operands):
                return self.short_circuit(node, operands)
            case ast.IfExp(test, body, orelse):
                sides = (functools.partial(self.evaluate, side) for side in (body, orelse))
                return self.select(node, self.evaluate(test), *sides)
            case ast.Call(function, arguments, keywords):
                callee, args = self.evaluate(function), self.evaluate_all(arguments)
                options: Variables = {}
                for each in keywords:
                    given = self.evaluate(each.value)
                    options |= {each.arg: given} if each.arg else given
                self.at(node)
                result = self.call(callee, args, options)
                self.at(node)
                return result
            case ast.JoinedStr(parts):
                return "".join(self.evaluate(part) for part in parts)
            case ast.FormattedValue(value, conversion, spec):
                text = _CONVERSIONS.get(conversion)
                shown = _immutable(self.evaluate(value))
                return format(text(shown) if text else shown, self.evaluate(spec) if spec else "")
            case ast.Lambda():
                return self.define(node)
            case ast.ListComp(item, loops) | ast.GeneratorExp(item, loops):
                outside = self.frame.variables
                self.frame.variables = dict(outside)
                result = tuple(self.comprehend(item, loops))
                self.frame.variables = outside
                return result
        self.unsupported(node)

    def evaluate_all(self, nodes: list[ast.expr]) -> tuple[Any, ...]:
        values: list[Any] = []
        for node in nodes:
            is_starred = isinstance(node, ast.Starred)
            value = self.evaluate(node.value if isinstance(node, ast.Starred) else node)
            values += _immutable(value) if is_starred else [value]
        return tuple(values)

    def comprehend(self, item: ast.expr, loops: list[ast.comprehension]) -> Iterator[Any]:
        if not loops:
            yield self.evaluate(item)
            return
        over = self.evaluate(loops[0].iter)
        if isinstance(over, Range):
            over = range(over.start, over.stop, over.step)
        for value in _immutable(over):
            self.assign(loops[0].target, value)
            if all(_condition(self.evaluate(test)) for test in loops[0].ifs):
                yield from self.comprehend(item, loops[1:])

    def short_circuit(self, node: ast.BoolOp, operands: list[ast.expr]) -> Any:
        first = self.evaluate(operands[0])
        if len(operands) == 1:
            return first
        sides: list[Callable[[], Any]] = [
            lambda: self.short_circuit(node, operands[1:]),
            lambda: first,
        ]
        if isinstance(node.op, ast.Or):
            sides.reverse()
        is_pure = not any(isinstance(x, ast.Call) for x in _walk_scope(operands[1:]))
        if is_pure and isinstance(_condition(first), Tile):
            return apply("where", first, sides[0](), sides[1]())
        return self.select(operands[0], first, *sides)

    def operate(self, node: ast.expr, kind: ast.AST, *operands: Any) -> Any:
        self.at(node)
        if isinstance(kind, ast.Is | ast.IsNot):
            return (operands[0] is operands[1]) == isinstance(kind, ast.Is)
        return _OPERATORS[type(kind)](*map(_immutable, operands))

    def lookup(self, name: str) -> Any:
        frame: Frame | None = self.frame
        while frame and name not in frame.variables:
            frame = frame.outer
        if not frame:
            return self.guards.name(self.frame.function, name)
        value = frame.variables[name]
        if isinstance(value, Undefined):
            raise value.error(f"{name} {value.reason}")
        return value

    def attribute(self, holder: Any, name: str) -> Any:
        if isinstance(holder, Tile) and name in composites.METHODS:
            return functools.partial(composites.METHODS[name], holder)
        is_ours = _library_of(holder if inspect.ismodule(holder) else type(holder))
        if is_ours or isinstance(holder, (*NUMBERS, str, tuple, types.MappingProxyType)):
            return self.guards.freeze(getattr(holder, name))
        return self.guards.attribute(holder, name)
