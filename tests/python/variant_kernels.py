"""Kernels that GPUs find hard to get right: scans of products, layouts, and ordered sums.

Usage: TSR_REPRODUCIBLE=1 variant_kernels.py VARIANT

VARIANT is as in random_kernels.py.
"""

# mypy: ignore-errors

import sys
import unittest

import numpy as np
from random_kernels import choose

import tessera as ts
from tessera import kernel, mut, tile

VARIANT = sys.argv.pop(1)
ONLY_COMPILES = VARIANT.startswith(("sm_", "gfx"))
RANDOM = np.random.default_rng(1)


@kernel
def scans(a, b, down: mut, across: mut, is_ptx: mut):
    product = tile.mma(a[:, :], b[:, :]).astype(down.dtype)
    down[:, :] = ts.cumulative_sum(product, axis=0)
    across[:, :] = ts.cumulative_sum(product, axis=1)
    is_ptx[0] = ts.op.inline_ptx("mov.u32 %0, 1;", dtype=ts.i32, fallback=0)


@kernel
def add_rows(x, total: mut, *, SHIFTS, WIDTH, CLUSTER):
    for i in tile.grid(len(x), cluster=CLUSTER):
        start = i % SHIFTS
        total[start : start + WIDTH] += x[i, 0:WIDTH]


@kernel
def add_to_bins(x, bins, total: mut):
    for i in tile.grid(len(x), 2048):
        total[bins[i : i + 2048]] += x[i : i + 2048]


@kernel
def add_in_a_buffer(x, bins, total: mut):
    for i in tile.grid(len(total)):
        own = ts.tshared.alloc[ts.f32](3)
        own[bins[i * 2048 : i * 2048 + 2048]] += x[i * 2048 : i * 2048 + 2048]
        total[i, 0:3] = own


@kernel
def split_product(a, b, c: mut):
    for k in tile.grid(a.shape[1], 64):
        c[0:128, 0:64] += tile.mma(a[0:128, k : k + 64], b[k : k + 64, 0:64])


@kernel
def transpose(x, y: mut, *, SIDES, HINTS):
    rows, columns = SIDES
    buffer = ts.tshared.alloc[x.dtype](rows, columns, **HINTS)
    for i, j in tile.grid(x.shape, SIDES):
        ts.cp_async(buffer, x[i : i + rows, j : j + columns])
        ts.tbarrier()
        y[j : j + columns, i : i + rows] = buffer[:, :].T


def uneven(*shape):
    """Their sum's last bits depend on its order."""
    return (RANDOM.normal(size=shape) * 10 ** RANDOM.uniform(-2, 2, shape)).astype(np.float32)


class Scans(unittest.TestCase):
    def test_of_a_product(self):
        cases = [(64, 64, np.int32), (32, 48, np.int32), (7, 33, np.float32), (64, 16, np.float32)]
        for rows, columns, dtype in cases:
            a, b = RANDOM.integers(-3, 4, (rows, 64)), RANDOM.integers(-3, 4, (64, columns))
            operands = [ts.asarray(each.astype(np.float16)) for each in (a, b)]
            sums = [ts.zeros((rows, columns), dtype) for _ in range(2)]
            is_ptx = ts.zeros(1, ts.i32)
            if ONLY_COMPILES:
                scans.compile(*operands, *sums, is_ptx, arch=VARIANT)
                continue
            scans(*operands, *sums, is_ptx)
            if VARIANT == "tile_ir" and np.asarray(is_ptx)[0]:
                self.skipTest("tileiras is not installed")
            for axis in range(2):
                with self.subTest(rows=rows, columns=columns, axis=axis):
                    np.testing.assert_array_equal(np.asarray(sums[axis]), np.cumsum(a @ b, axis))


@unittest.skipIf(ONLY_COMPILES or VARIANT == "tile_ir", "tile_ir ignores these hints")
class Buffers(unittest.TestCase):
    def test_layouts_change_no_result(self):
        for sides, dtype in [((64, 64), np.float32), ((7, 24), np.int16)]:
            x = RANDOM.integers(-999, 999, (70, 131)).astype(dtype)
            for hints in [{"pad": 1}, {"swizzle": "xor"}, {"layout": "col", "pad": 3}]:
                y = ts.zeros(x.T.shape, dtype)
                transpose(ts.asarray(x), y, SIDES=sides, HINTS=hints)
                np.testing.assert_array_equal(np.asarray(y), x.T)


@unittest.skipIf(ONLY_COMPILES, "tile_ir declines these")
class Reproducible(unittest.TestCase):
    def check(self, function, inputs, wanted, **keywords):
        tensors = [ts.asarray(each) for each in inputs]
        results = [ts.zeros(wanted.shape, ts.f32) for _ in range(4)]
        for each in results:
            function(*tensors, each, **keywords)
        self.assertEqual(len({np.asarray(each).tobytes() for each in results}), 1)
        got = np.asarray(results[0])
        np.testing.assert_allclose(got, wanted, atol=1e-4 * np.abs(wanted).max())
        return got

    def test_blocks_add_in_order(self):
        for count, width, cluster in [(2000, 300, 0), (100, 4096, 2)]:
            x, wanted = uneven(count, width), np.zeros(width + 70, np.float32)
            for i, row in enumerate(x):
                wanted[i % 70 : i % 70 + width] += row
            got = self.check(add_rows, [x], wanted, SHIFTS=70, WIDTH=width, CLUSTER=cluster)
            np.testing.assert_array_equal(got, wanted)

    def test_scatters(self):
        x, bins = uneven(100 * 2048), RANDOM.integers(0, 3, 100 * 2048)
        self.check(add_to_bins, [x, bins], np.bincount(bins, x))
        own = np.arange(len(x)) // 2048 * 3 + bins
        self.check(add_in_a_buffer, [x, bins], np.bincount(own, x).reshape(100, 3))

    def test_a_split_product(self):
        a, b = uneven(128, 12800).astype(np.float16), uneven(12800, 64).astype(np.float16)
        self.check(split_product, [a, b], a.astype(np.float32) @ b.astype(np.float32))


if __name__ == "__main__":
    choose(VARIANT)
    unittest.main()
