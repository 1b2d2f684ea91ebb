"""Softmax that reads each row once. On a GPU, a cluster of blocks shares a long row."""

# mypy: disable-error-code="valid-type, attr-defined, index"

import math

import numpy as np

import tessera as ts
from tessera import bf16, f32, kernel, mut, op, tile

Rows = bf16["M", "N"]


def exp2(x):
    return op.inline_ptx("ex2.approx.ftz.f32 %0, %1;", x, dtype=f32, fallback=ts.exp2(x))


@kernel
def softmax(X: Rows, Y: mut[Rows]):
    """A whole row is one tile, so the kernel is compiled for each length of row."""
    for i in tile.grid(len(X)):
        x = X[i : i + 1, :].astype(f32)
        weights = exp2((x - ts.max(x, axis=1, keepdims=True)) * math.log2(math.e))
        Y[i : i + 1, :] = weights * (1 / ts.sum(weights, axis=1, keepdims=True))


if __name__ == "__main__":
    for shape in [(37, 1000), (3, 131072)]:
        x = np.random.default_rng(1).integers(-32, 33, shape) / 8
        y = ts.zeros(shape, dtype=bf16)
        softmax(ts.asarray(x, dtype=bf16), y)
        expected = np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)
        np.testing.assert_allclose(np.asarray(y, dtype=np.float32), expected, rtol=2**-7)
    ts.print("softmax is right")
