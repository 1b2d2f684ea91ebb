"""Tessera: tensors and tasks on any number of ranks. docs/python.md is the manual.

Every rank runs the whole program. The runtime starts at its first use, and ends at exit.

>>> import tessera as ts
>>> ts.print(ts.asarray([1, 2, 3]))
[1 2 3]
"""

from math import e, inf, nan, pi

from . import dist, runtime
from ._core import Parts, TaskError
from ._core import version as __version__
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
from ._files import checkpoint, load, restore, save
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
from ._task import get_include, get_library, task
from ._tensor import Tensor, asarray, from_dlpack, zeros
from .dist import ShardSpec
from .runtime import print

__all__ = [
    "DType",
    "Mapper",
    "Parts",
    "Region",
    "ShardSpec",
    "TaskError",
    "Tensor",
    "__version__",
    "asarray",
    "bf16",
    "bfloat16",
    "bool",
    "checkpoint",
    "complex128",
    "complex64",
    "dist",
    "e",
    "f16",
    "f32",
    "f64",
    "f8_e4m3",
    "f8_e5m2",
    "float16",
    "float32",
    "float64",
    "from_dlpack",
    "get_include",
    "get_library",
    "i16",
    "i32",
    "i64",
    "i8",
    "index_launch",
    "inf",
    "int16",
    "int32",
    "int64",
    "int8",
    "load",
    "mut",
    "nan",
    "pi",
    "print",
    "read",
    "read_write",
    "reduce_max",
    "reduce_min",
    "reduce_prod",
    "reduce_sum",
    "restore",
    "runtime",
    "save",
    "task",
    "u16",
    "u32",
    "u64",
    "u8",
    "uint16",
    "uint32",
    "uint64",
    "uint8",
    "write",
    "zeros",
]
