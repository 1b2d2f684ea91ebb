"""Causal attention in which a query sees the last `window` keys, with a soft cap on scores."""

# mypy: disable-error-code="valid-type, attr-defined, index, operator"

import math

import numpy as np

import tessera as ts
from tessera import bf16, f32, i32, kernel, mut, op, tile

Heads = bf16["H", "S", "D"]


def exp2(x):
    return op.inline_ptx("ex2.approx.ftz.f32 %0, %1;", x, dtype=f32, fallback=ts.exp2(x))


@kernel.autotune(space=dict(BM=[128, 64], BN=[128, 64]))
def window_attention(
    Q: Heads, K: Heads, V: Heads, Out: mut[Heads], window: int, cap: float, *, BM, BN
):
    heads, length, depth = Q.shape
    inner, outer = 1 / (cap * math.sqrt(depth)), cap * math.log2(math.e)
    for h, i in tile.grid((heads, length), (1, BM), warps=BM // 16):
        q = Q[h, i : i + BM, :]
        top = tile.full((BM, 1), -outer, f32)  # no capped score is lower
        total = tile.zeros((BM, 1), f32)
        out = tile.zeros((BM, depth), f32)
        for j in tile.range(max(i - window + 1, 0) // BN * BN, i + BM, BN):
            x = tile.mma(q, K[h, j : j + BN, :].T) * inner
            scores = op.inline_ptx("tanh.approx.f32 %0, %1;", x, dtype=f32, fallback=ts.tanh(x))
            if j + BN - 1 > i or i + BM - j > window:
                age = tile.arange(BM, dtype=i32)[:, None] + (i - j) - tile.arange(BN, dtype=i32)
                scores = ts.where((age >= 0) & (age < i32(window)), scores, -ts.inf)  # type: ignore
            higher = ts.maximum(top, ts.max(scores, axis=1, keepdims=True) * outer)
            weights, decay = exp2(scores * outer - higher), exp2(top - higher)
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
