"""Single operations, on matrices of 1000 x 1000 and of 4 x 4 elements.

An operation is a function of a namespace and of two matrices. Its name ends with their type, and
with "strided" if they are every other column of wider ones.
"""

import functools
import operator
from typing import Any

import numpy as np
from programs import Program, Step, uniform

OPERATIONS: dict[str, Program] = {}


@functools.cache
def matrices(dtype: str, stride: int, n: int) -> list[Any]:
    """Floats are below 1, and integers from 1 up to n, so that they can be indices."""
    low, high = {"f": (0.01, 0.99), "c": (0.01, 0.99), "b": (0, 2)}.get(dtype[0], (1, min(n, 127)))
    x, y = uniform("f8", *[(n, n * stride)] * 2, low=low, high=high)
    if dtype[0] == "c":
        x, y = x + 1j * y, y - 1j * x
    return [(each >= 1 if dtype == "bool" else each).astype(dtype) for each in (x, y)]


def add(dtypes: str, steps: dict[str, Step], strided: bool = True, large: int = 1000) -> None:
    """Adds each operation for each type. Only the first type is timed with strides too."""
    cases = [(dtype, 1) for dtype in dtypes.split()] + [(dtypes.split()[0], 2)] * strided
    for name, step in steps.items():
        for dtype, stride in cases:
            OPERATIONS[f"{name}:{dtype}" + ":strided" * (stride > 1)] = Program(
                step,
                step,
                functools.partial(matrices, dtype, stride),
                {"large": large, "tiny": 4},
                2e-3,
                is_chain=False,
                view=operator.itemgetter(np.s_[:, ::stride]) if stride > 1 else None,
            )


def unary(names: str, **options: Any) -> dict[str, Step]:
    def step(name: str) -> Step:
        function = operator.attrgetter(name)
        return lambda xp, x, y: function(xp)(x, **options)

    suffix = "".join(f"-{key}{value}" for key, value in options.items())
    return {name + suffix: step(name) for name in names.split()}


def binary(names: str) -> dict[str, Step]:
    def step(name: str) -> Step:
        return lambda xp, x, y: getattr(xp, name)(x, y)

    return {name: step(name) for name in names.split()}


# ---- Elementwise ----

add("float32 float64", unary("abs negative sqrt floor exp log sin tanh isnan"))
add("float32 float64", binary("add multiply divide maximum less"))
add(
    "float32 float64",
    unary("sign round exp2 expm1 log2 log10 log1p cos tan arcsin arccos arctan sinh cosh")
    | unary("arcsinh arctanh")
    | binary("power arctan2 hypot remainder floor_divide logaddexp copysign")
    | {"arccosh": lambda xp, x, y: xp.arccosh(x + 1), "cube": lambda xp, x, y: x**3},
    strided=False,
)
add("int32 int64 uint8", binary("add multiply maximum equal bitwise_xor floor_divide remainder"))
add("int32 int64", {"modulo-7": lambda xp, x, y: x % 7, "shift": lambda xp, x, y: x << 3})
add("bool", binary("logical_and") | unary("logical_not any count_nonzero sum"))
add("float16", binary("add") | unary("exp"), strided=False)
add("complex64 complex128", binary("add multiply divide") | unary("abs exp sum"), strided=False)
add(
    "float32 float64",
    {
        "where": lambda xp, x, y: xp.where(x < 0.5, x, y),
        "clip": lambda xp, x, y: xp.clip(x, 0.2, 0.7),
        "to-int32": lambda xp, x, y: xp.astype(x, xp.int32),
        "to-float16": lambda xp, x, y: xp.astype(x, xp.float16),
        "add-row": lambda xp, x, y: x + y[0],
        "add-column": lambda xp, x, y: x + y[:, :1],
    },
)

# ---- Reductions and scans ----

for options in ({}, {"axis": 0}, {"axis": 1}):
    add("float32 float64", unary("sum max argmax std", **options))
    add("int32", unary("sum min", **options), strided=False)
add("float32 float64", unary("cumsum", axis=0) | unary("cumsum", axis=1))
add(
    "float32",
    {
        "cumsum": lambda xp, x, y: xp.cumsum(x.reshape(-1), axis=0),
        "sum-of-4": lambda xp, x, y: xp.sum(x.reshape(-1, 4), axis=1),
        "max-of-16": lambda xp, x, y: xp.max(x.reshape(-1, 16), axis=1),
        "sum-into-4": lambda xp, x, y: xp.sum(x.reshape(-1, 4), axis=0),
    },
    strided=False,
)

# ---- Moving elements ----

add(
    "float32 float64 uint8",
    {
        "copy": lambda xp, x, y: xp.copy(x),
        "add-transposed": lambda xp, x, y: x + y.T,
        "flip": lambda xp, x, y: xp.copy(xp.flip(x, (1,))),
        "roll": lambda xp, x, y: xp.roll(x, 1, axis=1),
        "pad": lambda xp, x, y: xp.pad(x, 1),
        "concatenate": lambda xp, x, y: xp.concatenate([x, y], axis=1),
        "interleave": lambda xp, x, y: xp.stack([x, y], axis=2),
        "repeat": lambda xp, x, y: xp.repeat(x, 2, axis=1),
        "tile": lambda xp, x, y: xp.tile(x, (1, 2)),
        "tril": lambda xp, x, y: xp.tril(x),
        "diff": lambda xp, x, y: xp.diff(x),
    },
)
add(
    "int64",
    {
        "take-rows": lambda xp, x, y: x[y[0]],
        "take-columns": lambda xp, x, y: x[:, y[0]],
        "look-up": lambda xp, x, y: x[0][y],
        "take_along_axis": lambda xp, x, y: xp.take_along_axis(x, y, axis=1),
        "bincount": lambda xp, x, y: xp.bincount(x.reshape(-1)),
        "mask": lambda xp, x, y: x[x > y],
        "nonzero": lambda xp, x, y: xp.argwhere(x > y),
        "unique": lambda xp, x, y: xp.unique(x),
    },
    strided=False,
)

# ---- Libraries ----

add(
    "float32 float64 int32",
    unary("sort", axis=1)
    | {
        "sort": lambda xp, x, y: xp.sort(x.reshape(-1)),
        "sort-of-16": lambda xp, x, y: xp.sort(x.reshape(-1, 16)),
        "argsort": lambda xp, x, y: x.reshape(-1)[xp.argsort(x.reshape(-1))],
    },
    strided=False,
)
add(
    "float32 float64",
    {
        "searchsorted": lambda xp, x, y: xp.searchsorted(xp.sort(x[0]), y),
        "matrix-vector": lambda xp, x, y: x @ y[0],
        "vector-matrix": lambda xp, x, y: x[0] @ y,
        "outer": lambda xp, x, y: xp.outer(x[0], y[0]),
        "dot": lambda xp, x, y: x.reshape(-1) @ y.reshape(-1),
        "small-matmuls": lambda xp, x, y: x.reshape(-1, 4, 4) @ y.reshape(-1, 4, 4),
    }
    | unary("fft.rfft"),
    strided=False,
)
add(
    "complex128 complex64",
    unary("fft.fft fft.fft2") | {"fft-long": lambda xp, x, y: xp.fft.fft(x.reshape(-1))},
    strided=False,
)
add("float32 float64", binary("matmul"), large=500)
add(
    "float64",
    {
        "solve": lambda xp, x, y: xp.linalg.solve(x, y),
        "cholesky": lambda xp, x, y: xp.linalg.cholesky(x @ x.T),
        "qr": lambda xp, x, y: abs(xp.linalg.qr(x)[1]),
        "eigvalsh": lambda xp, x, y: xp.linalg.eigvalsh(x + x.T),
    },
    strided=False,
    large=400,
)
