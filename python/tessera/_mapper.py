"""Mappers that are written in Python."""

from __future__ import annotations

import functools
import math
import os
import sys
from collections.abc import Collection
from typing import Any, NamedTuple

from . import _core, runtime
from ._dtypes import DType, dtype_by_code

# These follow tsr_scope, tsr_collective and tsr_algorithm.
_RANK = 1
_SCOPES = {"host": 2, "local_switch": 3}
_KINDS = "all_reduce reduce_scatter all_gather all_to_all broadcast reduce scatter gather".split()
_ALGORITHMS = {
    "direct": 1,
    "ring": 2,
    "tree": 3,
    "halving": 4,
    "two_level": 5,
    "nccl": 6,
    "nvls": 7,
    "sharp_ring": 7,
}
_VARIANTS = (
    "cpu",
    "cuda",
    "ptx",
    "tile_ir",
    "hip",
    "opencl",
    "openblas",
    "auto",
    "cublaslt",
    "wmma",
    "mma",
    "wgmma",
)


class RegionInfo(NamedTuple):
    """The piece of a tensor that `Mapper.place` is asked about."""

    name: str
    dtype: DType
    bytes: int  # of the tensor's largest piece
    axes: tuple[str, ...]  # the mesh axes that the tensor is sharded on, in the mesh's order
    point: tuple[int, ...]  # of this piece in the mesh

    @property
    def axis(self) -> str | None:
        """The first mesh axis that the tensor is sharded on."""
        return self.axes[0] if self.axes else None


class MeshInfo(NamedTuple):
    axes: tuple[str, ...]
    shape: tuple[int, ...]
    rank_count: int  # of the job


class Arch(NamedTuple):
    """The GPU of the rank that runs a point."""

    capability: int  # 90 for compute capability 9.0, and 0 if there is no GPU

    @property
    def is_gpu(self) -> bool:
        return self.capability > 0

    @property
    def is_ampere(self) -> bool:
        return 80 <= self.capability < 89

    @property
    def is_hopper(self) -> bool:
        return 90 <= self.capability < 100

    @property
    def is_blackwell(self) -> bool:
        return 100 <= self.capability < 130


class Mapper:
    """Chooses where shards live, how collectives run, and which variant of a task runs.

    Override any of the three methods, and give an instance to `runtime.set_mapper`. None keeps the
    default, and so does a choice that this machine cannot follow. An unknown name raises from the
    call that asked. An answer must depend only on the arguments, and be the same on every rank.

    >>> class NearTensorParallel(ts.Mapper):
    ...     def place(self, region, mesh):
    ...         return "local_switch" if region.axis == "tp" else None
    """

    def place(self, region: RegionInfo, mesh: MeshInfo) -> str | int | None:
        """Returns the rank of this piece. Or "host" or "local_switch" keeps each group of pieces
        along `region.axis` within one host, or one NVLink domain."""
        return None

    def choose_collective(self, kind: str, size: int) -> str | None:
        """Returns "direct", "ring", "tree", "halving", "two_level", "nccl", "nvls" or "sharp_ring",
        for a collective such as "all_reduce" of `size` bytes."""
        return None

    def choose_variant(self, op: str, arch: Arch) -> str | None:
        """Returns the name of a variant, such as "cpu", "ptx" or "tile_ir", for the task `op`."""
        return None


def _require_known(method: str, answer: Any, known: Collection[str]) -> None:
    if not isinstance(answer, str) or answer not in known:
        choices = ", ".join(map(repr, dict.fromkeys(known)))
        raise ValueError(f"the mapper's {method} returned {answer!r}, which is none of {choices}")


@functools.cache
def _explain_default(choice: str | int, reason: str) -> None:
    if os.environ.get("TSR_EXPLAIN") == "on" and runtime.rank() == 0:
        note = f"the mapper chose {choice!r}, but {reason}, so the default is used"
        print(f"tessera: {note}", file=sys.stderr)


def _place(
    mapper: Mapper, region: tuple[Any, ...], grid: tuple[Any, ...], machine: tuple[int, int, int]
) -> tuple[int, int] | None:
    name, code, size, split = region
    names, shape, point, has_own_ranks = grid
    ranks, hosts, cliques = machine
    sharded = [a for a, axis in enumerate(names) if axis and split >> a & 1]
    info = RegionInfo(name, dtype_by_code(code), size, tuple(names[a] for a in sharded), point)
    answer = mapper.place(info, MeshInfo(names, shape, ranks))
    if answer is None:
        return None
    if isinstance(answer, int) and answer >= 0:
        if answer < ranks:
            return _RANK, answer
        _explain_default(answer, "the job has no such rank")
        return None
    _require_known("place", answer, _SCOPES)
    units = hosts if answer == "host" else cliques
    if not units or not sharded or has_own_ranks:
        reason = "the mesh lists its ranks" if sharded else f"{name} is not sharded"
        _explain_default(answer, reason if units else "the ranks have no GPUs")
        return None
    others = [a for a in range(len(shape)) if a != sharded[0]]
    group = functools.reduce(lambda number, a: number * shape[a] + point[a], others, 0)
    return _SCOPES[str(answer)], group * units // math.prod(shape[a] for a in others)


def _choose_collective(mapper: Mapper, kind: int, size: int) -> tuple[int] | None:
    answer = mapper.choose_collective(_KINDS[kind - 1], size)
    if answer is None:
        return None
    _require_known("choose_collective", answer, _ALGORITHMS)
    return (_ALGORITHMS[answer],)


def _choose_variant(
    mapper: Mapper, task: str, variants: tuple[str, ...], usable: int, capability: int
) -> tuple[int] | None:
    answer = mapper.choose_variant(task, Arch(capability))
    if answer is None:
        return None
    _require_known("choose_variant", answer, variants + _VARIANTS)
    if answer in variants and usable >> variants.index(answer) & 1:
        return (variants.index(answer),)
    _explain_default(answer, f"{task} has no such variant that this rank can run")
    return None


def install(mapper: Mapper) -> None:
    if not isinstance(mapper, Mapper):
        raise TypeError(f"set_mapper takes an instance of a subclass of Mapper, not {mapper!r}")

    def if_overridden(method: str, callback: Any) -> Any:
        is_default = getattr(type(mapper), method) is getattr(Mapper, method)
        return None if is_default else functools.partial(callback, mapper)

    _core.set_mapper(
        type(mapper).__name__,
        if_overridden("place", _place),
        if_overridden("choose_collective", _choose_collective),
        if_overridden("choose_variant", _choose_variant),
    )
