"""Softmax that reads each row once. On a GPU, a cluster of blocks shares a long row."""

# mypy: disable-error-code="valid-type, attr-defined, index"

import numpy as np

import tessera as ts
from tessera import bf16, f32, kernel, mut, tile

Rows = bf16["M", "N"]


@kernel
def softmax(X: Rows, Y: mut[Rows], *, PER_BLOCK=16384):
    length = X.shape[1]  # a tile's extent, so the kernel is compiled for each length of row
    for i in tile.grid(X.shape[0], cluster=min(-(-length // PER_BLOCK), 8)):
        x = X[i : i + 1, :].astype(f32)
        weights = ts.exp(x - ts.max(x, axis=1, keepdims=True))
        Y[i : i + 1, :] = weights * (1 / ts.sum(weights, axis=1, keepdims=True))


if __name__ == "__main__":
    for shape in [(37, 1000), (3, 131072)]:
        x = np.random.default_rng(1).integers(-32, 33, shape) / 8
        y = ts.zeros(shape, dtype=bf16)
        softmax(ts.asarray(x, dtype=bf16), y)
        expected = np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)
        np.testing.assert_allclose(np.asarray(y, dtype=np.float32), expected, rtol=2**-7)
    ts.print("softmax is right")
