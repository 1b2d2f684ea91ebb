"""Functions that are traced once, and then called with no Python frame.

A `Jit` keeps a `Version` for each kind of call that it has traced. src/jit.c looks for one whose
structures match the arguments and whose guards hold, and calls `_make_version` if there is none.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from . import _core
from ._guards import ATTRIBUTE, ITEM, Guard, Place, Scan, read_place, write_place
from ._launch import privilege_of, read
from ._tensor import Tensor, asarray, zeros
from ._trees import ARRAYS, Structure, constants, flatten, unflatten
from .random import module_state

Function = Callable[..., Any]

MOST_VERSIONS = 128
MOST_OUTDATED = 4


class Version(NamedTuple):
    """src/jit.c has these fields' numbers."""

    function: _core.Function
    gradient: _core.Function | None
    recomputes: bool
    args: Structure
    keywords: Structure
    leaf_count: int
    result: Structure
    guards: tuple[Guard, ...] = ()
    floats: tuple[Guard, ...] = ()  # places whose values follow the leaves, as more arguments
    slots: tuple[Guard, ...] = ()  # places where another tensor may replace a captured one
    tensors: Sequence[Tensor] = ()  # a list of those that were last found there


def _read_only_parameters(function: Function) -> tuple[inspect.Signature | None, set[str]]:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return None, set()
    names, scope = set(), getattr(inspect.unwrap(function), "__globals__", {})
    for name, parameter in signature.parameters.items():
        annotation = parameter.annotation
        if isinstance(annotation, str) and "Region[" in annotation:
            annotation = eval(annotation, scope)
        if privilege_of(annotation) is read:
            names.add(name)
    return signature, names


class _Call:
    """The arguments of a call that is to be traced."""

    def __init__(self, args: tuple[Any, ...], keywords: dict[str, Any], fixed: list[Any]) -> None:
        """The tensors and floats in `fixed` are not leaves, so another call must have the same."""
        self.leaves: list[Any] = []
        self.args = flatten(args, self.leaves, (*ARRAYS, float), {*map(id, fixed)})
        self.keywords = flatten(keywords, self.leaves, (*ARRAYS, float), {*map(id, fixed)})

    def rebuild(self, leaves: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return unflatten(self.args, leaves), unflatten(self.keywords, leaves)

    def read_only(self, function: Function) -> bytes:
        """A NumPy array is copied, so an assignment to it would not reach the caller."""
        flags = bytearray(not isinstance(leaf, Tensor | float) for leaf in self.leaves)
        signature, names = _read_only_parameters(function)
        if signature and names:
            args, keywords = self.rebuild([_Numbered(n) for n in range(len(flags))])
            for name, value in signature.bind(*args, **keywords).arguments.items():
                found: list[int] = []
                flatten(value if name in names else None, found, (_Numbered,))
                for leaf in found:
                    flags[leaf] = True
        return bytes(flags)


class _Numbered(int):
    """Stands for a leaf."""


def _refuse_rebinding(name: str, key: Any) -> TypeError:
    return TypeError(
        f"{name} puts another tensor in the place of {key}, which would happen only while it is "
        "traced. Assign its elements, as in `w[...] = new` or `w -= step`. Or else leave the place "
        "as it is, and return the new tensor"
    )


def _items(tree: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Each container in a tree, with each of its keys and items."""
    if type(tree) in (dict, collections.OrderedDict, list) or isinstance(tree, tuple):
        for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield tree, key, item
            yield from _items(item)


def _check_items(name: str, before: list[tuple[Any, Any, Any]], given: Any, result: Any) -> None:
    """The function has copies of the caller's containers, so it must return any that it changes."""
    kept = {(id(holder), key, id(item)) for holder, key, item in before}
    returned = {id(item) for *_, item in _items((result,))}
    for holder, key, item in _items(given):
        if (id(holder), key, id(item)) in kept or id(holder) in returned:
            continue
        if any(isinstance(each, Tensor) for *_, each in _items((item,))):
            raise _refuse_rebinding(name, f"the item {key!r} of an argument")


class Jit(_core.Versions):
    """What `jit`, `remat` and `with_gradient` return."""

    __wrapped__: Function

    def __init__(
        self, function: Function, *, recomputes: bool = False, gradient: Function | None = None
    ) -> None:
        if not callable(function) or not (gradient is None or callable(gradient)):
            raise TypeError(
                f"expected a function, not {gradient if callable(function) else function!r}"
            )
        functools.update_wrapper(self, function, updated=())
        self._name = getattr(function, "__name__", type(function).__name__)
        self._recomputes = recomputes
        self._gradient = gradient
        self._traced_functions = (function, gradient)
        self._varying: dict[Place, Guard] = {}  # the places of floats that have been seen to change
        self._first_floats: list[float] | None = None  # of the first call that needed a value
        self._has_constant_floats = False

    def __repr__(self) -> str:
        return f"<jit {self._name}>"

    def __reduce__(self) -> str:
        return str(getattr(self.__wrapped__, "__qualname__", self._name))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def explain(self, *args: Any, **keywords: Any) -> str:
        """What a call with these arguments would do: each kernel, each transfer with its bytes and
        the line that causes it, and the peak memory. Every rank calls it, and nothing runs."""
        return self._explain("", args, keywords)

    def code(self, stage: str, /, *args: Any, **keywords: Any) -> str:
        """Such a call in MLIR, at the stage "graph" or "schedule", or exported to "linalg"."""
        return self._explain(stage or "none", args, keywords)

    # ---- Tracing ----

    def _trace(self, call: _Call, floats: Sequence[Guard]) -> Version:
        structure: list[Structure] = []
        results: list[Tensor] = []

        def body(leaves: tuple[Tensor, ...]) -> list[Tensor]:
            args, keywords = call.rebuild(leaves)
            given = (*args, *keywords.values())
            before = list(_items(given))
            try:
                for guard, value in zip(floats, leaves[len(call.leaves) :], strict=True):
                    write_place(guard, value)
                result = self.__wrapped__(*args, **keywords)
                structure.append(flatten(result, results))
                if any(
                    read_place(guard) is not leaf
                    for guard, leaf in zip(floats, leaves[len(call.leaves) :], strict=True)
                ):
                    raise _refuse_rebinding(self._name, "a float")
            finally:
                for guard in floats:
                    write_place(guard, guard[3])
            _check_items(self._name, before, given, result)
            return results

        examples = [*call.leaves, *(guard[3] for guard in floats)]
        function = _core.trace(self._name, examples, call.read_only(self.__wrapped__), body)
        gradient = self._gradient and self._trace_gradient(
            self._gradient, call, structure[0], results
        )
        return Version(
            function,
            gradient,
            self._recomputes,
            call.args,
            call.keywords,
            len(call.leaves),
            structure[0],
            floats=tuple(floats),
        )

    def _trace_gradient(
        self, gradient: Function, call: _Call, result: Structure, results: list[Tensor]
    ) -> _core.Function:
        count = len(call.leaves)

        def body(leaves: tuple[Tensor, ...]) -> list[Tensor]:
            args, keywords = call.rebuild(leaves)
            cotangent = unflatten(result, leaves[count + len(results) :])
            given = gradient(cotangent, unflatten(result, leaves[count:]), *args, **keywords)
            given = (
                given
                if len(args) != 1 or (type(given) is tuple and type(args[0]) is not tuple)
                else (given,)
            )
            if not isinstance(given, tuple | list) or len(given) != len(args):
                raise TypeError(
                    f"the gradient of {self._name} must return one value, or None, for each of "
                    f"its {len(args)} arguments"
                )
            found: dict[int, Any] = {}
            for argument, value in zip(args, given, strict=True):
                places: list[Tensor] = []
                values: list[Any] = []
                flatten(argument, places)
                flatten(value, values, (Tensor, types.NoneType))
                if value is not None and len(values) != len(places):
                    raise TypeError(f"a gradient of {self._name} lacks its argument's structure")
                found |= {id(p): v for p, v in zip(places, values, strict=False) if v is not None}
            return [
                asarray(found[id(x)], x.dtype) if id(x) in found else zeros(x.shape, x.dtype)
                for x in leaves[:count]
            ]

        examples = [*call.leaves, *results, *results]
        return _core.trace(
            f"the gradient of {self._name}", examples, bytes([True] * len(examples)), body
        )

    def _trace_somehow(
        self,
        args: tuple[Any, ...],
        keywords: dict[str, Any],
        floats: Sequence[Guard],
        captured: list[Tensor],
    ) -> tuple[Version, _Call]:
        """If a trace fails, it may need a float's value, as for a branch. The floats that do not
        change are then constants. If it fails again, they all are."""
        given = [leaf for leaf in _Call(args, keywords, []).leaves if not isinstance(leaf, ARRAYS)]
        steady = [
            x for x, first in zip(given, self._first_floats or (), strict=False) if x == first
        ]
        constant = _Call(args, keywords, [*captured, *given])
        if (
            self._has_constant_floats
            or _core.is_tracing()
            or (not floats and len(steady) == len(given))
        ):
            return self._trace(constant, ()), constant
        with contextlib.suppress(Exception):
            call = _Call(args, keywords, [*captured, *steady])
            return self._trace(call, floats), call
        version = self._trace(constant, ())
        self._has_constant_floats, self._first_floats = self._first_floats is not None, given
        return version, constant

    # ---- Versions ----

    def _drop_stale_versions(self) -> None:
        """One is kept if only flags and counts have changed, as they may change back. Few are kept
        that hold tensors which have been replaced."""
        kept: list[Version] = []
        for version in self._versions[: MOST_VERSIONS - 1]:
            failed = [guard for guard in version.guards if not _core.guards_hold((guard,))]
            for kind, holder, key, value in failed:
                if type(value) is float and kind in (ITEM, ATTRIBUTE):
                    self._varying[kind, id(holder), key] = (kind, holder, key, None)
            is_current = len(kept) < MOST_OUTDATED or all(
                read_place(slot) is tensor
                for slot, tensor in zip(version.slots, version.tensors, strict=True)
            )
            if is_current and all(
                isinstance(guard[3], int | str | None) and guard[0] in (ITEM, ATTRIBUTE)
                for guard in failed
            ):
                kept.append(version)
        self._versions[:] = kept

    def _excuse_counts(self, before: Scan, after: Scan) -> None:
        """A count or a log that a trace has itself changed outdates no other version."""

        def excused(guard: Guard) -> Guard:
            place = guard[0], id(guard[1]), guard[2]
            old, new = before.guards.get(place, guard), after.guards.get(place, guard)
            are_counts = all(type(each[3]) is int for each in (guard, old, new))
            return new if are_counts and guard[3] == old[3] else guard

        self._versions[:] = [
            v._replace(guards=tuple(map(excused, v.guards))) for v in self._versions
        ]

    def _captured_arguments(self, leaves: list[Any], scan: Scan) -> list[Tensor]:
        """Those that the function also finds by itself, unless a version already has them all."""
        captured = [leaf for leaf in leaves if id(leaf) in scan.tensors]
        for version in self._versions:
            fixed = {*map(id, constants(version.args) + constants(version.keywords))}
            if all(id(tensor) in fixed for tensor in captured):
                return []
        return captured

    def _make_version(
        self, args: tuple[Any, ...], keywords: dict[str, Any] | None, has_aliases: bool
    ) -> tuple[Version, list[Any]] | None:
        """Inside another trace, that one's guards cover this function too, and nothing is kept.

        An argument that the function also captures and assigns, as an optimizer does a parameter,
        becomes part of the version. For any other alias, the result is None.
        """
        keywords = keywords or {}
        if _core.is_tracing():
            if has_aliases:
                return None
            version, call = self._trace_somehow(args, keywords, (), [])
            return version, call.leaves
        module_state()
        leaves: list[Any] = []
        roots = [*self._traced_functions, *constants(flatten((args, keywords), leaves, ARRAYS))]
        before = Scan(roots)
        captured = self._captured_arguments(leaves, before) if has_aliases else []
        if has_aliases and not captured:
            return None
        roots += captured
        self._drop_stale_versions()
        self._varying = {
            place: self._varying[place] for place in self._varying if place in before.guards
        }
        floats = [
            guard
            for place, guard in before.guards.items()
            if place in self._varying and type(guard[3]) is float
        ]
        version, call = self._trace_somehow(
            args, keywords, () if self._gradient else floats, captured
        )
        rebound = [
            guard
            for guard in before.guards.values()
            if type(guard[3]) is Tensor and read_place(guard) is not guard[3]
        ]
        for guard in rebound:
            write_place(guard, guard[3])
        if rebound:
            key = rebound[0][2]
            raise _refuse_rebinding(
                self._name, "a variable" if key == "cell_contents" else repr(key)
            )

        after = Scan(roots)
        self._excuse_counts(before, after)
        guards = dict(after.guards)
        for kind, holder, key, _ in version.floats:
            guards.pop((kind, id(holder), key), None)
        places = [
            p
            for p, guard in guards.items()
            if type(guard[3]) is Tensor and after.tensors[id(guard[3])] == 1
        ]
        slots = [guards.pop(place) for place in places]
        version = version._replace(
            guards=tuple(guards.values()),
            slots=tuple((*slot[:3], None) for slot in slots),
            tensors=[slot[3] for slot in slots],
        )
        # A tensor that the function has stored outside itself is captured only by the next trace.
        if after.tensors.keys() <= before.tensors.keys():
            before.check_generators(self._name)
            self._versions.insert(0, version)
        return version, call.leaves
