"""A matrix product in bf16. The runtime times the tile sizes on each new shape."""

# mypy: disable-error-code="valid-type, attr-defined, index"

import numpy as np

import tessera as ts
from tessera import bf16, cp_async, f32, kernel, mut, tbarrier, tile, tshared

Left, Right, Product = bf16["M", "K"], bf16["K", "N"], bf16["M", "N"]
SPACE = dict(BM=[128, 64], BN=[256, 128], BK=[64], stages=[4, 3])


@kernel.autotune(space=SPACE)
def gemm(A: Left, B: Right, C: mut[Product], *, BM, BN, BK, stages):
    sA = tshared.alloc[bf16](BM, BK, swizzle="xor")
    sB = tshared.alloc[bf16](BK, BN, swizzle="xor")
    for i, j in tile.grid(C.shape, (BM, BN)):
        total = tile.zeros((BM, BN), f32)
        for k in tile.range(0, A.shape[1], BK, stages=stages):
            cp_async(sA, A[i : i + BM, k : k + BK])
            cp_async(sB, B[k : k + BK, j : j + BN])
            tbarrier()
            total += tile.mma(sA, sB)
        C[i : i + BM, j : j + BN] = total


if __name__ == "__main__":
    random = np.random.default_rng(1)
    a, b = (random.integers(-4, 5, shape).astype(np.float32) for shape in [(200, 136), (136, 312)])
    c = ts.zeros((200, 312), dtype=bf16)
    gemm(ts.asarray(a, dtype=bf16), ts.asarray(b, dtype=bf16), c)
    np.testing.assert_allclose(np.asarray(c, dtype=np.float32), a @ b, rtol=2**-8)
    ts.print("gemm is right")
