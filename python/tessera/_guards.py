"""Guards, which say where compiled code found a value of the Python around it.

A guard is (kind, holder, key, value). Each call first checks its guards, in src/guards.c, and the
code is made again if one has failed. A kernel records guards as it reads values. A jit function is
ordinary Python, so a `Scan` finds all that it could read.
"""

from __future__ import annotations

import array
import collections
import contextlib
import copy
import dis
import functools
import importlib.util
import operator
import os
import pickle
import random
import sys
import types
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from . import _core
from ._dtypes import DType
from ._tensor import Tensor

ITEM, ABSENT, ATTRIBUTE, LENGTH, EQUAL = range(5)
Guard = tuple[int, Any, Any, Any]
Place = tuple[int, int, Any]  # a guard's kind, the id of its holder, and its key

_CONSTANTS = (types.NoneType, int, float, complex, str, bytes, range, np.generic, DType)
_NAMESPACES = ("SimpleNamespace", "Namespace", "ChainMap", "UserDict", "UserList", "_local")
_REFLECTION = {"getattr", "vars", "__dict__"}
_LOOKUPS = _REFLECTION | {"hasattr", "globals"}  # which take a name as a string
_PACKAGE = os.path.join(os.path.dirname(__file__), "")


def read_place(guard: Guard) -> Any:
    """What is now where a guard found its value, or None."""
    kind, holder, key, _ = guard
    try:
        return holder[key] if kind == ITEM else getattr(holder, key)
    except (LookupError, AttributeError, ValueError):
        return None


def write_place(guard: Guard, value: Any) -> None:
    kind, holder, key, _ = guard
    if kind == ITEM:
        holder[key] = value
    else:
        setattr(holder, key, value)


class _Names(NamedTuple):
    """What some code loads, with the functions that it defines."""

    outer: dict[str, None]  # globals, in order
    attributes: set[str]
    modules: set[str]  # which it imports, with leading dots if relatively
    strings: set[str]  # its constants that could be names


@functools.lru_cache(maxsize=1024)
def _names(code: types.CodeType) -> _Names:
    strings = {text for text in code.co_consts if isinstance(text, str) and text.isidentifier()}
    names = _Names({}, set(), set(), strings)
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for number, instruction in enumerate(instructions):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            names.outer[instruction.argval] = None
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"):
            names.attributes.add(instruction.argval)
        elif instruction.opname == "IMPORT_NAME":
            names.modules.add("." * instructions[number - 2].argval + instruction.argval)
    for inner in [_names(each) for each in code.co_consts if isinstance(each, types.CodeType)]:
        for own, more in zip(names, inner, strict=True):
            own.update(more)  # type: ignore[attr-defined]
    names.attributes.update(_LOOKUPS & {*names.outer})
    return names


def _is_standard(module: str | None) -> bool:
    first = (module or "").partition(".")[0]
    return first == "numpy" or (first in sys.stdlib_module_names and first != "__main__")


def _is_installed(module: str | None) -> bool:
    """Whether it is a library, whose globals and classes are taken not to change."""
    path = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    is_package = "site-packages" in path or "dist-packages" in path or path.startswith(_PACKAGE)
    return is_package or _is_standard(module)


def _check_constant(values: Any, name: Any) -> None:
    while isinstance(values, np.ndarray):
        if values.flags.writeable:
            raise TypeError(
                f"a traced function uses the NumPy array {name!r}, which could change unseen. Pass "
                "it as an argument, make it a tensor with asarray, or set flags.writeable = False"
            )
        values = values.base


def _state_of(value: Any) -> bytes | None:
    """The state of a random generator of Python or NumPy, or None for anything else."""
    if type(value) is random.Random:
        return pickle.dumps(value.getstate())
    if type(value).__module__.startswith("numpy.random"):
        return pickle.dumps(value)
    return None


class Scan:
    """Follows the closure cells and globals that some functions and their callees name, through
    containers, and through the attributes that any of them names."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.guards: dict[Place, Guard] = {}
        self.tensors: collections.Counter[int] = collections.Counter()  # how often each was found
        self._seen: dict[int, Any] = {}
        self._attributes: set[str] = set()
        self._strings: set[str] = set()  # which `getattr` and the like may be given
        self._probed: set[str] = set()  # those of them that are constants in the code
        self._generators: list[tuple[Any, bytes, Any]] = []  # with their states and names
        self._holders: list[tuple[Any, set[str]]] = []  # with the names that have been looked at
        self._waiting = [(root, "an argument's attribute") for root in roots]
        while self._waiting:
            while self._waiting:
                self._visit(*self._waiting.pop())
            if self._attributes & _LOOKUPS:
                self._attributes |= self._strings
            for holder, done in self._holders:
                self._visit_attributes(holder, done)

    def check_generators(self, function: str) -> None:
        """Raises if a trace has drawn numbers on the host since the scan."""
        for generator, state, name in self._generators:
            if _state_of(generator) != state:
                raise TypeError(
                    f"{function} draws from {name!r}, and would get the same numbers in every "
                    "call. Use tessera.random, or pass the numbers as an argument"
                )

    def _guard(self, kind: int, holder: Any, key: Any, value: Any, name: str = "") -> None:
        if (kind, id(holder), key) not in self.guards:
            self.guards[kind, id(holder), key] = (kind, holder, key, value)
            if kind in (ITEM, ATTRIBUTE):
                self._waiting.append((value, name or key))

    def _follow(self, values: Iterable[Any], name: Any) -> None:
        self._waiting += [(value, name) for value in values]

    def _visit(self, value: Any, name: Any) -> None:
        if isinstance(value, Tensor | _core.Parts):
            self.tensors[id(getattr(value, "tensor", value))] += 1 + (type(value) is not Tensor)
            return
        if isinstance(value, str):
            self._strings.add(value)
        if isinstance(value, _CONSTANTS) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, np.ndarray):
            _check_constant(value, name)
        elif isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, types.MethodType):
            self._follow((value.__func__, value.__self__), name)
        elif isinstance(value, functools.partial):
            self._follow((value.func, value.args, value.keywords), name)
        elif isinstance(value, operator.attrgetter):
            self._attributes.update(".".join(value.__reduce__()[1]).split("."))
        elif isinstance(value, weakref.ref):
            self._follow((value(),), name)
        elif state := _state_of(value):
            self._generators.append((value, state, name))
        elif isinstance(value, property):
            self._follow((value.fget,), name)
        elif isinstance(value, _core.Versions | _core.Launchable):
            self._follow(getattr(value, "_traced_functions", ()), name)
        elif isinstance(value, types.ModuleType):
            if not _is_installed(value.__name__):
                self._holders.append((value, set()))
            elif value.__name__ in ("random", "numpy.random"):
                self._follow((value.random,), value.__name__)
        else:
            self._visit_items(value, name)
            kind = value if isinstance(value, type) else type(value)
            if not _is_standard(kind.__module__) or kind.__name__ in _NAMESPACES:
                self._holders.append((value, set()))
            elif callable(value) or isinstance(value, classmethod):
                self._follow((getattr(value, "__wrapped__", None),), name)
                self._follow((getattr(value, "__self__", None),), name)

    def _visit_items(self, value: Any, name: Any) -> None:
        if isinstance(value, tuple | frozenset):
            self._follow(value, name)
        elif isinstance(value, list | dict | collections.deque | types.MappingProxyType):
            self._guard(LENGTH, value, None, len(value))
            for key in range(len(value)) if isinstance(value, list | collections.deque) else value:
                self._guard(ITEM, value, key, value[key])
        elif isinstance(value, set | bytearray | array.array):
            self._guard(EQUAL, value, None, copy.copy(value))

    def _visit_function(self, function: types.FunctionType) -> None:
        code, module = function.__code__, function.__globals__.get("__name__")
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if cell != types.CellType():  # which is empty
                self._guard(ATTRIBUTE, cell, "cell_contents", cell.cell_contents, name)
        if _is_standard(module) or module == "tessera._functions":
            return
        names = _names(code)
        if _is_installed(module):
            self._attributes |= names.attributes - _LOOKUPS
            return
        self._attributes |= names.attributes
        if names.attributes & _LOOKUPS:
            self._strings |= names.strings
            self._probed |= names.strings
        self._holders.append((function, set()))
        self._guard(ATTRIBUTE, function, "__code__", code)  # which a reload may replace
        for name in "__defaults__", "__kwdefaults__":
            if getattr(function, name):
                self._guard(ATTRIBUTE, function, name, getattr(function, name), "a default")
        scope = function.__globals__
        for name in [*names.outer, *(sorted(names.strings) if "globals" in names.outer else ())]:
            if name in scope:
                self._guard(ITEM, scope, name, scope[name])
            else:
                self._guard(ABSENT, scope, name, None)
            if scope.get(name) is np and "random" in names.attributes:
                self._follow((sys.modules.get("numpy.random"),), name)
        for name in sorted(names.modules):
            with contextlib.suppress(ImportError):
                full = importlib.util.resolve_name(name, scope.get("__package__"))
                self._follow(map(sys.modules.get, (full, full.partition(".")[0])), name)

    def _visit_attributes(self, holder: Any, done: set[str]) -> None:
        is_class = isinstance(holder, type)
        own = {} if is_class else getattr(holder, "__dict__", {})
        is_object = not isinstance(holder, type | types.ModuleType | types.FunctionType)
        reflects = is_object and bool(self._attributes & _REFLECTION)
        if hasattr(holder, "__dict__") and not is_class:
            if reflects:
                self._guard(LENGTH, own, None, len(own))
            for name in sorted(self._probed - own.keys()):
                self._guard(ABSENT, own, name, None)
        for name in [name for name in own if name not in done]:
            if name in self._attributes or reflects:
                done.add(name)
                self._guard(ATTRIBUTE, holder, name, own[name])
        for kind in (holder if is_class else type(holder)).__mro__:
            if not _is_standard(kind.__module__):
                self._visit_members(holder, kind, done)

    def _visit_members(self, holder: Any, kind: type, done: set[str]) -> None:
        """Python calls special methods unnamed, but those that make an object only on a class."""
        for name, member in vars(kind).items():
            is_special = name.startswith("__") and isinstance(member, types.FunctionType)
            if name in ("__init__", "__post_init__", "__repr__", "__str__"):
                is_special &= isinstance(holder, type)
            if (name not in self._attributes and not is_special) or f"{id(kind)}.{name}" in done:
                continue
            done.add(f"{id(kind)}.{name}")
            if isinstance(member, types.MemberDescriptorType) or not hasattr(member, "__get__"):
                if hasattr(holder, name):
                    self._guard(ATTRIBUTE, holder, name, getattr(holder, name))
            elif isinstance(member, types.FunctionType) and not _is_installed(kind.__module__):
                self._guard(ATTRIBUTE, kind, name, member)
                self._guard_overrides(holder, name)
            else:
                self._follow((member,), name)

    def _guard_overrides(self, holder: Any, name: str) -> None:
        """A method may be replaced in a subclass, or in the object itself."""
        kind = holder if isinstance(holder, type) else type(holder)
        if isinstance(method := getattr(kind, name), types.FunctionType):
            self._guard(ATTRIBUTE, kind, name, method)
        own = getattr(holder, "__dict__", None)
        if isinstance(own, dict) and name not in own and not name.startswith("__"):
            self._guard(ABSENT, own, name, None)
