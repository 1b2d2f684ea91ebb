"""What a kernel takes from the Python around it: its source, and the values of outer names.

Outer values become constants of the compiled code. So each one that is read leaves a guard, which
says where it was found. A launch first checks the guards, and compiles again if one has changed.
"""

from __future__ import annotations

import ast
import functools
import linecache
import types
import weakref
from typing import Any

import numpy as np

from .._guards import ABSENT, ATTRIBUTE, ITEM, LENGTH, Guard

Definition = ast.FunctionDef | ast.Lambda

_definitions: weakref.WeakKeyDictionary[types.CodeType, Definition] = weakref.WeakKeyDictionary()


@functools.lru_cache(maxsize=16)
def _parse(text: str) -> list[Definition]:
    return [node for node in ast.walk(ast.parse(text)) if isinstance(node, Definition)]


def _defines(node: Definition, code: types.CodeType) -> bool:
    first = min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])
    if first != code.co_firstlineno or getattr(node, "name", "<lambda>") != code.co_name:
        return False
    if isinstance(node, ast.FunctionDef):
        return True
    # Lambdas may share a line. Each instruction that has a width lies in its own lambda's body.
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    return all(
        start <= (line, column) and (last_line, last_column) <= end
        for line, last_line, column, last_column in code.co_positions()
        if last_column
    )


def definition_of(function: types.FunctionType) -> Definition:
    """Finds the syntax tree of a function. Notebooks keep their cells in linecache."""
    code = function.__code__
    if code not in _definitions:
        linecache.checkcache(code.co_filename)
        text = "".join(linecache.getlines(code.co_filename, function.__globals__))
        found = [node for node in _parse(text) if _defines(node, code)]
        if not found:
            raise OSError(
                f"a kernel needs the source of {function.__qualname__}, which is not at "
                f"{code.co_filename}:{code.co_firstlineno}; define it with def, in a file or a "
                "notebook, and restart if the file has changed"
            )
        _definitions[code] = found[-1]
    return _definitions[code]


class Guards:
    """Reads outer values, and records a guard for each."""

    def __init__(self) -> None:
        self._guards: dict[tuple[int, int, Any], Guard] = {}

    def all(self) -> tuple[Guard, ...]:
        return tuple(self._guards.values())

    def _keep(self, kind: int, holder: Any, key: Any, value: Any) -> Any:
        self._guards[kind, id(holder), key] = (kind, holder, key, value)
        return self.freeze(value)

    def name(self, function: types.FunctionType, name: str) -> Any:
        """The value of a closure cell, a global or a built-in."""
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        if name in cells:
            return self.attribute(cells[name], "cell_contents")
        if name in function.__globals__:
            return self._keep(ITEM, function.__globals__, name, function.__globals__[name])
        self._keep(ABSENT, function.__globals__, name, None)
        untyped: Any = function  # mypy forgets __builtins__ when it reads its cache.
        if name not in untyped.__builtins__:
            raise NameError(f"name {name!r} is not defined")
        return untyped.__builtins__[name]

    def attribute(self, holder: Any, name: str) -> Any:
        return self._keep(ATTRIBUTE, holder, name, getattr(holder, name))

    def freeze(self, value: Any) -> Any:
        """Replaces lists and dicts by copies that cannot change, and guards their items."""
        if isinstance(value, np.ndarray):
            raise TypeError("a kernel cannot use an outer array; pass it as a tensor argument")
        if isinstance(value, list | dict):
            self._keep(LENGTH, value, None, len(value))
            keys = value if isinstance(value, dict) else range(len(value))
            items = {key: self._keep(ITEM, value, key, value[key]) for key in keys}
            return types.MappingProxyType(items) if keys is value else tuple(items.values())
        if type(value) is tuple:
            return tuple(map(self.freeze, value))
        return value
