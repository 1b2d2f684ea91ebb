"""Functions of functions: compiling them, taking their gradients, and control flow."""

from __future__ import annotations

import contextlib
import enum
import functools
import numbers
import operator
import types
from collections.abc import Iterator, Sequence
from typing import Any

from . import _core
from ._core import TracedValueError
from ._dtypes import DType
from ._jit import Function, Jit
from ._namespace import tensor_of
from ._tensor import Tensor
from ._trees import NUMBERS, Structure, constants, flatten, outline, unflatten

__all__ = [
    "TracedValueError",
    "cond",
    "grad",
    "jit",
    "overlap",
    "remat",
    "stop_gradient",
    "value_and_grad",
    "vjp",
    "while_loop",
    "with_gradient",
]


def jit(function: Function) -> Jit:
    """Compiles a function on tensors. Its Python runs, with any side effects, only in a trace.

    Arguments and results may be nested dicts, lists and tuples. The function is traced again for
    new shapes or types, and when another value that it names has changed. Tensors and floats are
    read on each call, and assignments to tensors reach the caller. `Region[read]` forbids those.

    >>> total = ts.zeros(2)
    >>> @ts.jit
    ... def add(x, scale):
    ...     total[...] += scale * x
    >>> for scale in 1.0, 2.0:
    ...     add(ts.asarray([1.0, 2.0]), scale)
    >>> print(total)
    [3. 6.]
    """
    return Jit(function)


def remat(function: Function) -> Jit:
    """Like `jit`, but a gradient computes the function again, and keeps no value from inside it.

    >>> layer = ts.remat(lambda x: x * x * x)
    >>> float(ts.grad(layer)(2.0))
    12.0
    """
    return Jit(function, recomputes=True)


def with_gradient(function: Function, gradient: Function) -> Jit:
    """Like `jit`, but gives the function a gradient of its own. Both may launch kernels and tasks.

    `gradient(cotangent, result, *args)` returns a gradient, or None, for each argument.

    >>> rounded = ts.with_gradient(lambda x: x // 1, lambda cotangent, result, x: cotangent)
    >>> float(ts.grad(lambda x: 3 * rounded(x))(1.4))
    3.0
    """
    return Jit(function, gradient=gradient)


def _tensor(leaf: Any) -> Tensor:
    """A number becomes a scalar."""
    return tensor_of(leaf)[()] if isinstance(leaf, numbers.Number) else tensor_of(leaf)


def _tensors(tree: Any) -> tuple[Structure, list[Tensor]]:
    leaves: list[Any] = []
    return flatten(tree, leaves, NUMBERS), [_tensor(leaf) for leaf in leaves]


def _copies(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor.copy() for tensor in tensors]


# ---- Gradients ----

# These may stand among the variables, since they hold no tensor.
_PLAIN = types.NoneType, str, type, DType, enum.Enum, types.FunctionType, types.BuiltinFunctionType


def stop_gradient(tree: Any) -> Any:
    """The same values, through which no gradient passes.

    >>> float(ts.grad(lambda x: x * ts.stop_gradient(x))(3.0))
    3.0
    """
    leaves: list[Tensor] = []
    structure = flatten(tree, leaves)
    stopped = [leaf if leaf._is_number else _core.apply("stop_gradient", leaf) for leaf in leaves]
    return unflatten(structure, stopped)


class _Recording:
    """A call on copies of the variables, so that any other use of those is constant."""

    def __init__(self, function: Function, primals: Any, has_aux: bool, at_once: bool) -> None:
        self.primals, tensors = _tensors(primals)
        for value in constants(self.primals):
            if not isinstance(value, _PLAIN):
                raise TypeError(
                    "a gradient is taken with respect to tensors in dicts, lists and tuples, and "
                    f"cannot look inside a {type(value).__name__}"
                )
        variables = [Tensor._create(source=tensor) for tensor in tensors]

        def body() -> list[Tensor]:
            result = function(unflatten(self.primals, variables))
            if has_aux and not (isinstance(result, tuple) and len(result) == 2):
                raise TypeError("with has_aux, the function must return a pair")
            value, self.aux = result if has_aux else (result, None)
            self.structure, self.outputs = _tensors(value)
            if at_once and outline(self.structure) is not ...:
                raise TypeError(
                    f"a gradient needs one number, not {type(value).__name__}; see has_aux and vjp"
                )
            return self.outputs

        self.recorded = _core.record_tape(variables, body, at_once)
        self.value = unflatten(self.structure, self.outputs)
        for tensor, variable in zip(tensors, variables, strict=True):
            if variable._was_assigned and not tensor._is_scalar:
                tensor[...] = variable


def value_and_grad(
    function: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Function:
    """Makes a function that returns `function`'s value, which is one number, and its gradient.

    The gradient has the structure of the argument whose position is `argnums`, or is a tuple if
    that is one. With `has_aux`, the value is a pair of the number and anything else.

    >>> value, gradient = ts.value_and_grad(lambda p: p["w"] ** 2 + p["b"])({"w": 3.0, "b": 1.0})
    >>> float(value), float(gradient["w"]), float(gradient["b"])
    (10.0, 6.0, 1.0)
    """
    positions = tuple(map(operator.index, argnums if isinstance(argnums, Sequence) else [argnums]))

    @functools.wraps(function, updated=())
    def differentiate(*args: Any, **keywords: Any) -> Any:
        places = [n % len(args) for n in positions if -len(args) <= n < len(args)]
        if len(set(places)) < len(positions):
            raise TypeError(
                f"argnums is {argnums}, but the call has {len(args)} positional arguments"
            )

        def with_variables(variables: Sequence[Any]) -> Any:
            given = dict(zip(places, variables, strict=True))
            return function(*(given.get(n, arg) for n, arg in enumerate(args)), **keywords)

        call = _Recording(with_variables, tuple(args[n] for n in places), has_aux, at_once=True)
        gradients = unflatten(call.primals, call.recorded)
        value = (call.value, call.aux) if has_aux else call.value
        return value, gradients if isinstance(argnums, Sequence) else gradients[0]

    return differentiate


def grad(function: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """Like `value_and_grad`, but the function returns the gradient, and with `has_aux` the rest.

    >>> float(ts.grad(ts.grad(lambda x: x**3))(2.0))
    12.0
    """
    both = value_and_grad(function, argnums, has_aux)

    @functools.wraps(function, updated=())
    def differentiate(*args: Any, **keywords: Any) -> Any:
        value, gradient = both(*args, **keywords)
        return (gradient, value[1]) if has_aux else gradient

    return differentiate


def vjp(function: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Returns `function(*primals)` and its pullback, and with `has_aux` the rest of its result.

    The pullback takes a cotangent like the result, and returns a gradient for each primal.

    >>> y, pullback = ts.vjp(lambda x: x * x, ts.asarray([1.0, 2.0]))
    >>> print(*pullback(ts.asarray([1.0, 10.0])))
    [ 2. 40.]
    """
    call = _Recording(lambda variables: function(*variables), primals, has_aux, at_once=False)
    tape, wanted, structure = call.recorded, outline(call.structure), call.primals

    def pullback(cotangent: Any) -> Any:
        leaves: list[Any] = []
        if (given := outline(flatten(cotangent, leaves, NUMBERS))) != wanted:
            raise TypeError(f"the cotangent is like {given}, but the result is like {wanted}")
        return unflatten(structure, tape.gradients(leaves))

    return (call.value, pullback, call.aux) if has_aux else (call.value, pullback)


# ---- Control flow ----


def _trace(
    name: str, function: Function, structure: Structure, examples: list[Tensor]
) -> tuple[_core.Function, Structure]:
    results: list[Structure] = []

    def body(leaves: tuple[Tensor, ...]) -> list[Tensor]:
        result, tensors = _tensors(function(unflatten(structure, leaves)))
        results.append(result)
        return tensors

    return _core.trace(name, examples, b"", body), results[0]


def cond(condition: Any, if_true: Function, if_false: Function, *args: Any) -> Any:
    """Calls one of two functions, by a condition that may be a traced tensor.

    Their results must have the same structure, types and shapes. Numbers in them become tensors.

    >>> clip = ts.jit(lambda x: ts.cond(x > 1, lambda: 1.0, lambda: x))
    >>> float(clip(ts.asarray(0.5))), float(clip(ts.asarray(7.0)))
    (0.5, 1.0)
    """
    if not (_core.is_tracing() and isinstance(condition, Tensor)):
        return unflatten(*_tensors((if_true if condition else if_false)(*args)))
    nothing = flatten(None, [])
    first, result = _trace("if_true", lambda _: if_true(*args), nothing, [])
    second, other = _trace("if_false", lambda _: if_false(*args), nothing, [])
    if outline(result) != outline(other):
        raise TypeError(f"one branch returns {outline(result)}, and the other {outline(other)}")
    return unflatten(result, _core.cond(condition, first, second, []))


def while_loop(condition: Function, body: Function, state: Any) -> Any:
    """While `condition(state)` is true, replaces the state by `body(state)`. Returns the last.

    The state starts as a copy, in which numbers are tensors, and keeps its structure, types and
    shapes. Under `jit`, the loop has no gradient.

    >>> halve = ts.jit(lambda x: ts.while_loop(lambda x: x > 1, lambda x: x / 2, x))
    >>> float(halve(ts.asarray(12.0)))
    0.75
    """
    structure, tensors = _tensors(state)
    tensors = _copies(tensors)

    def check(result: Structure) -> None:
        if outline(result) != outline(structure):
            raise TypeError(
                f"the loop's state is like {outline(structure)}, but its body returns "
                f"{outline(result)}"
            )

    if _core.is_tracing():
        test, _ = _trace("the loop's condition", condition, structure, tensors)
        step, result = _trace("the loop's body", body, structure, tensors)
        check(result)
        return unflatten(structure, _core.while_loop(test, step, tensors))
    while condition(state := unflatten(structure, tensors)):
        result, tensors = _tensors(body(state))
        check(result)
        tensors = _copies(tensors)
    return state


@contextlib.contextmanager
def _overlapping(chunks: int) -> Iterator[None]:
    earlier = _core.overlap(chunks)
    try:
        yield
    finally:
        _core.overlap(earlier)


def overlap(comm: str | None = None, chunks: int = 4) -> contextlib.AbstractContextManager[None]:
    """Cuts each product in its block into chunks, so that one is sent while the next is computed.

    `comm` names the collective for the reader. The layouts decide which collective there is.

    >>> with ts.overlap(comm="tp_reduce_scatter"):
    ...     y = ts.asarray([1.0, 2.0]) * 2
    """
    if not isinstance(comm, str | None):
        raise TypeError(f"comm names a collective, and cannot be {comm!r}")
    if operator.index(chunks) < 1:
        raise ValueError(f"there must be at least one chunk, not {chunks}")
    return _overlapping(chunks)
