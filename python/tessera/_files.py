"""Tensors in files. Every rank makes these calls, and reads or writes only its own shards."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any

from . import _core
from ._dtypes import dtype_by_code
from ._launch import is_array
from ._tensor import Tensor, asarray
from .dist import Layout, Mesh, layout_options

Path = str | os.PathLike[str]
_STATE_KEY = "state"


def _named(tree: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves of nested dicts and sequences, with names such as "layers.0.w"."""
    if not isinstance(tree, Mapping | list | tuple):
        yield name, tree
        return
    children = tree._asdict() if hasattr(tree, "_fields") else tree  # type: ignore[union-attr]
    for key, child in children.items() if isinstance(children, Mapping) else enumerate(children):
        yield from _named(child, f"{name}.{key}" if name else str(key))


def _tensors(tree: Any, *, copies_arrays: bool) -> tuple[tuple[str, Tensor], ...]:
    """They are sorted, since a dict that was filled from a set has another order on each rank."""
    if not isinstance(tree, Mapping):
        raise TypeError(f"expected a dict of tensors by name, not {type(tree).__name__}")
    named = sorted(_named(tree), key=lambda pair: pair[0])
    for name, leaf in named:
        if not isinstance(leaf, Tensor) and not (copies_arrays and is_array(leaf)):
            raise TypeError(f"{name!r} must be a tensor, not {type(leaf).__name__}")
    return tuple((name, asarray(leaf)) for name, leaf in named)


def save(path: Path, tensors: Any, metadata: Mapping[str, str] | None = None) -> None:
    """Writes one tensor as .npy, or a dict of them to a path that ends in ".safetensors".

    The dict may have dicts, lists and tuples in it, whose tensors get names such as "layers.0.w".

    >>> ts.save("x.npy", ts.asarray([1, 2]))
    >>> np.load("x.npy")
    array([1, 2])
    """
    is_one = isinstance(tensors, Tensor) or is_array(tensors)
    named = ((None, asarray(tensors)),) if is_one else _tensors(tensors, copies_arrays=True)
    _core.save(os.fsencode(path), named, tuple(sorted((metadata or {}).items())))


def load(
    path: Path,
    name: str | None = None,
    *,
    layout: Layout | None = None,
    mesh: Mesh | None = None,
    dtype: Any = None,
) -> Tensor:
    """Reads a tensor from .npy, .npz, safetensors, or a model's folder. `name` says which.

    >>> ts.save("model.safetensors", {"w": ts.zeros((6, 2), ts.bf16), "b": ts.zeros(2)})
    >>> ts.load("model.safetensors", "w", layout="tp,*", mesh=dist.mesh("tp", 2))
    Tensor(shape=(6, 2), dtype=bfloat16, layout='tp,*')
    """
    options = layout_options(layout, mesh)
    return Tensor._make(dtype=dtype, path=os.fsencode(path), name=name, **options)


def load_all(
    path: Path,
    *,
    layouts: Mapping[str, Layout] | None = None,
    mesh: Mesh | None = None,
    dtype: Any = None,
) -> dict[str, Tensor]:
    """Reads every tensor of .npz, safetensors, or a model's folder. Only floats get `dtype`.

    The keys of `layouts` are patterns, as in a shell. A tensor gets the layout of the first that
    its name matches, and is otherwise whole at every point of the mesh.

    >>> ts.save("model.safetensors", {"up": [ts.zeros((6, 2))], "steps": ts.asarray([1, 2])})
    >>> model = ts.load_all("model.safetensors", layouts={"up.*": "tp"}, mesh=dist.mesh("tp", 2))
    >>> {name: tensor.layout for name, tensor in model.items()}
    {'steps': '*', 'up.0': 'tp,*'}
    """
    from fnmatch import fnmatchcase

    tensors = {}
    for name, code in _core.list_file(os.fsencode(path))[0].items():
        matches = (spec for pattern, spec in (layouts or {}).items() if fnmatchcase(name, pattern))
        is_float = code and dtype_by_code(code).kind == "f"
        tensors[name] = load(
            path, name, layout=next(matches, None), mesh=mesh, dtype=dtype if is_float else None
        )
    if not tensors:
        raise ValueError(f"{os.fspath(path)} has no tensors with names; load reads a .npy file")
    return tensors


def checkpoint(
    path: Path, tensors: Mapping[str, Any], state: Mapping[str, Any] | None = None
) -> None:
    """Saves the tensors as they are now, and a dict that JSON can hold, while later tasks go on.

    The new file replaces the old one whole, at the latest in the next `runtime.wait`.

    >>> ts.checkpoint("run.safetensors", {"u": ts.asarray([1.0, 2.0])}, {"step": 10})
    >>> ts.runtime.wait()
    """
    import json

    text = json.dumps(dict(state or {}), sort_keys=True)
    _core.checkpoint(
        os.fsencode(path), _tensors(tensors, copies_arrays=True), ((_STATE_KEY, text),)
    )


def restore(path: Path, tensors: Mapping[str, Any]) -> dict[str, Any] | None:
    """Sets the tensors from a checkpoint, and returns its state, or None if there is no file.

    The layouts and the number of ranks may differ from those that saved it.

    >>> u = ts.asarray([1.0, 2.0])
    >>> ts.restore("first.safetensors", {"u": u}) is None
    True
    >>> ts.checkpoint("first.safetensors", {"u": u}, {"step": 10})
    >>> ts.restore("first.safetensors", {"u": u})
    {'step': 10}
    """
    import json

    if not _core.restore(os.fsencode(path), _tensors(tensors, copies_arrays=False), ()):
        return None
    return dict(json.loads(_core.list_file(os.fsencode(path))[1].get(_STATE_KEY, "{}")))
