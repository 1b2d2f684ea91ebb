"""Causal attention in which a query sees the last `window` keys, with a soft cap on scores."""

# mypy: disable-error-code="valid-type, attr-defined, index"

import math

import numpy as np

import tessera as ts
from tessera import bf16, f32, kernel, mut, tile

Heads = bf16["H", "S", "D"]


@kernel.autotune(space=dict(BM=[128, 64], BN=[128, 64], stages=[2]))
def window_attention(
    Q: Heads, K: Heads, V: Heads, Out: mut[Heads], window: int, cap: float, *, BM, BN, stages
):
    heads, length, depth = Q.shape
    inner, outer = 1 / (cap * math.sqrt(depth)), cap * math.log2(math.e)
    for h, i in tile.grid((heads, length), (1, BM)):
        q = Q[h, i : i + BM, :]
        top = tile.full((BM, 1), -outer, f32)  # no capped score is lower
        total = tile.zeros((BM, 1), f32)
        out = tile.zeros((BM, depth), f32)
        for j in tile.range(max(i - window + 1, 0) // BN * BN, i + BM, BN, stages=stages):
            scores = outer * ts.tanh(tile.mma(q, K[h, j : j + BN, :].T) * inner)
            if j + BN - 1 > i or i + BM - j > window:
                age = tile.arange(i, i + BM)[:, None] - tile.arange(j, j + BN)
                scores = ts.where((age >= 0) & (age < window), scores, -ts.inf)
            higher = ts.maximum(top, ts.max(scores, axis=1, keepdims=True))
            weights, decay = ts.exp2(scores - higher), ts.exp2(top - higher)
            total = total * decay + ts.sum(weights, axis=1, keepdims=True)
            out = tile.mma(weights.astype(bf16), V[h, j : j + BN, :], out * decay)
            top = higher
        Out[h, i : i + BM, :] = out * (1 / total)


if __name__ == "__main__":
    q, k, v = np.random.default_rng(1).integers(-8, 9, (3, 2, 400, 64)) / 8
    result = ts.zeros(q.shape, dtype=bf16)
    window_attention(*(ts.asarray(x, dtype=bf16) for x in (q, k, v)), result, 150, 0.5)
    weights = np.triu(np.tril(np.exp(0.5 * np.tanh(q @ k.swapaxes(1, 2) / 8 / 0.5))), -149)
    expected = weights @ v / weights.sum(axis=2, keepdims=True)
    np.testing.assert_allclose(np.asarray(result, dtype=np.float32), expected, atol=1e-2)
    ts.print("window_attention is right")
