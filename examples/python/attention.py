"""Causal attention, forward, in one pass over the keys. Batches and heads share dimension 0."""

# mypy: disable-error-code="valid-type, attr-defined, index"

import math

import numpy as np

import tessera as ts
from tessera import bf16, f32, i32, kernel, mut, op, tile

Heads = bf16["H", "S", "D"]


def exp2(x):
    return op.inline_ptx("ex2.approx.ftz.f32 %0, %1;", x, dtype=f32, fallback=ts.exp2(x))


@kernel.autotune(space=dict(BM=[128, 64], BN=[128, 64]))
def attention(Q: Heads, K: Heads, V: Heads, Out: mut[Heads], *, BM, BN):
    heads, length, depth = Q.shape
    scale = math.log2(math.e) / math.sqrt(depth)
    for h, block in tile.grid((heads, length), (1, BM), warps=BM // 16):
        i = (length - 1) // BM * BM - block  # the longest rows start first
        q = Q[h, i : i + BM, :]
        top = tile.full((BM, 1), -ts.inf, f32)
        total = tile.zeros((BM, 1), f32)
        out = tile.zeros((BM, depth), f32)
        for j in tile.range(0, i + BM, BN):
            scores = tile.mma(q, K[h, j : j + BN, :].T)
            if j + BN - 1 > i:
                age = tile.arange(BM, dtype=i32)[:, None] + (i - j) - tile.arange(BN, dtype=i32)
                scores = ts.where(age >= 0, scores, -ts.inf)
            higher = ts.maximum(top, ts.max(scores, axis=1, keepdims=True) * scale)
            weights, decay = exp2(scores * scale - higher), exp2(top - higher)
            total = total * decay + ts.sum(weights, axis=1, keepdims=True)
            out = tile.mma(weights.astype(bf16), V[h, j : j + BN, :], out * decay)
            top = higher
        Out[h, i : i + BM, :] = out * (1 / total)


if __name__ == "__main__":
    q, k, v = np.random.default_rng(1).integers(-8, 9, (3, 2, 200, 64)) / 8
    result = ts.zeros(q.shape, dtype=bf16)
    attention(*(ts.asarray(x, dtype=bf16) for x in (q, k, v)), result)
    weights = np.tril(np.exp(q @ k.swapaxes(1, 2) / 8))
    expected = weights @ v / weights.sum(axis=2, keepdims=True)
    np.testing.assert_allclose(np.asarray(result, dtype=np.float32), expected, atol=1e-2)
    ts.print("attention is right")
