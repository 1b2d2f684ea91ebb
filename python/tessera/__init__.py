"""Tessera: tensors and tasks on any number of ranks. docs/python.md is the manual.

Every rank runs the whole program. The runtime starts at its first use, and ends at exit.

>>> import tessera as ts
>>> ts.print(ts.asarray([1, 2, 3]))
[1 2 3]
"""

# ruff: noqa: F401, F403
# mypy: implicit-reexport

from math import e, inf, nan, pi
from typing import Any as _Any

import numpy as _np

from . import dist, fft, linalg, nn, optim, random, runtime
from ._core import Parts, TaskError
from ._core import version as __version__
from ._creation import *
from ._dtypes import (
    DType,
    bf16,
    bfloat16,
    bool,
    complex64,
    complex128,
    f8_e4m3,
    f8_e5m2,
    f16,
    f32,
    f64,
    float16,
    float32,
    float64,
    i8,
    i16,
    i32,
    i64,
    int8,
    int16,
    int32,
    int64,
    u8,
    u16,
    u32,
    u64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from ._elementwise import *
from ._fallback import find_in_numpy as _find_in_numpy
from ._files import checkpoint, load, load_all, restore, save
from ._functions import (
    TracedValueError,
    cond,
    grad,
    jit,
    overlap,
    remat,
    stop_gradient,
    value_and_grad,
    vjp,
    while_loop,
    with_gradient,
)
from ._kernel.kernel import Kernel, kernel
from ._kernel.language import cp_async, op, tbarrier, tile, tshared
from ._kernel.values import Tile
from ._launch import (
    Region,
    index_launch,
    mut,
    read,
    read_write,
    reduce_max,
    reduce_min,
    reduce_prod,
    reduce_sum,
    write,
)
from ._mapper import Mapper
from ._methods import bind_methods as _bind_methods
from ._products import *
from ._sampled import *
from ._searching import *
from ._shapes import *
from ._statistics import *
from ._summaries import *
from ._task import get_include, get_library, task
from ._tensor import Tensor, asarray, from_dlpack, zeros
from ._types import *
from .dist import ShardSpec
from .runtime import print

_bind_methods()

newaxis = None
ndarray = Tensor
__array_api_version__ = "2024.12"

__all__ = [name for name in dir() if not name.startswith("_")]


def __getattr__(name: str) -> _Any:
    return _find_in_numpy(_np, name)
