"""Nested dicts, lists and tuples, as a list of leaves and a structure.

A structure is a tuple that starts with its kind. src/jit.c matches values against structures, and
builds values from them. Leaves are numbered in the order of a dict's sorted keys, because a dict
that was filled from a set has another order on each rank.

    (TENSOR, leaf)  (FLOAT, leaf)  (ARRAY, leaf, class, shape, dtype)
    (SAME, value)  (EQUAL, value)
    (SEQUENCE, class, children)  (DICT, class, children, keys)
"""

from __future__ import annotations

import collections
from collections.abc import Container
from typing import Any

import numpy as np

from . import _core
from ._tensor import Tensor

TENSOR, FLOAT, ARRAY, SAME, EQUAL, SEQUENCE, DICT = range(7)
Structure = tuple[Any, ...]
Kinds = tuple[type, ...]

ARRAYS: Kinds = (Tensor, np.ndarray, np.generic)
NUMBERS: Kinds = (*ARRAYS, bool, int, float, complex)

unflatten = _core.unflatten


def _sorted(keys: Any) -> list[Any]:
    try:
        return sorted(keys)
    except TypeError:
        return sorted(keys, key=repr)


def flatten(
    tree: Any, leaves: list[Any], kinds: Kinds = (Tensor,), fixed: Container[int] = ()
) -> Structure:
    """Appends the instances of `kinds` to `leaves`, unless their ids are `fixed`. Any other value
    is part of the structure."""
    kind = type(tree)
    if isinstance(tree, kinds) and id(tree) not in fixed:
        leaves.append(tree)
        if isinstance(tree, np.ndarray | np.generic):
            return ARRAY, len(leaves) - 1, kind, tree.shape, tree.dtype
        return FLOAT if issubclass(kind, float) else TENSOR, len(leaves) - 1
    if kind in (list, tuple) or (isinstance(tree, tuple) and hasattr(kind, "_fields")):
        return SEQUENCE, kind, tuple(flatten(child, leaves, kinds, fixed) for child in tree)
    if kind in (dict, collections.OrderedDict):
        children = {key: flatten(tree[key], leaves, kinds, fixed) for key in _sorted(tree)}
        return DICT, kind, tuple(children[key] for key in tree), tuple(tree)
    is_value = isinstance(tree, complex | bytes | frozenset | range | slice | np.dtype)
    return EQUAL if is_value else SAME, tree


def constants(structure: Structure) -> list[Any]:
    """The values that are part of a structure."""
    if structure[0] in (SEQUENCE, DICT):
        return [value for child in structure[2] for value in constants(child)]
    return [structure[1]] if structure[0] == SAME else []


def outline(structure: Structure) -> Any:
    """A value that is equal for structures with the same containers and constants."""
    if structure[0] == DICT:
        return dict(zip(structure[3], map(outline, structure[2]), strict=True))
    if structure[0] == SEQUENCE:
        children = map(outline, structure[2])
        return list(children) if structure[1] is list else tuple(children)
    return structure[1] if structure[0] in (SAME, EQUAL) else ...
