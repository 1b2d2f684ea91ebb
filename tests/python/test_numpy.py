"""The array namespace against NumPy. Each case is a function of a namespace and of three arrays.

The first argument says how the tensors are held: "small" ones are computed at once on the host,
"large" ones lazily, and "sharded" ones under `jit` on a mesh, with uneven shards.
"""

import os
import sys
import tempfile
import unittest
import warnings

import numpy as np
from support import main

import tessera as ts
from tessera import dist

MODE = sys.argv.pop(1)
ROWS, COLUMNS = (73, 61) if MODE == "large" else (7, 5)


def assigned(x, index, value):
    x = x.copy()
    x[index] = value
    return x


def through_views(xp, x, y, i):
    x = x.copy()
    x.T[1:, ::2] += y[::2, 1:].T
    xp.flip(x, 0)[0] = 7
    x.reshape(-1)[3:9] *= 2
    x[1:] = x[:-1]
    return x


def added_at(xp, x, index, values):
    xp.add.at(x := x.copy(), index, values)
    return x


def in_place(xp, x, y, i):
    x = x.copy()
    xp.add.at(x, (i, i[::-1]), y)
    xp.subtract.at(x, i[0], 1)
    xp.fill_diagonal(x, 3)
    xp.copyto(x, y, where=i > 2)
    return x


CASES = [
    lambda xp, x, y, i: (x + i, i / 3, i // -3, i % 4, i**2, -i, ~i, i << 2, i > 2.5),
    lambda xp, x, y, i: (x.astype(xp.float32) * 2.5, i.astype(xp.int8) + 1, x.astype(bool)),
    lambda xp, x, y, i: (xp.exp(x) * xp.tanh(y) - xp.sqrt(abs(x)), xp.arctan2(x, y), x // y),
    lambda xp, x, y, i: (xp.clip(x, -0.5, y), xp.round(x, 1), xp.where(x > y, i, 0.5)),
    lambda xp, x, y, i: ((x + 1j * y) / (y - 2j), xp.sqrt(x + 1j * y), xp.angle(x * 1j + y)),
    lambda xp, x, y, i: (x.sum(), x.sum(0), i.astype(xp.int8).sum(1), (i > 0).sum(keepdims=True)),
    lambda xp, x, y, i: (x.max(1), i.min(), x.mean(0), i.mean(), (1 + x / 9).prod(1)),
    lambda xp, x, y, i: (x.var(0), x.std(ddof=1), (i > 2).any(0), (i > -4).all(1)),
    lambda xp, x, y, i: (i.argmax(), i.argmin(0), xp.log(x).argmax(1), xp.nanmax(xp.log(x))),
    lambda xp, x, y, i: (x.cumsum(0), i.cumsum(), (1 + x / 9).cumprod(1), xp.diff(x, 2, 0, 1.0)),
    lambda xp, x, y, i: (x @ y.T, x[0] @ y.T, x.T @ y[:, 0], i @ i.T, xp.outer(x[0], y[1])),
    lambda xp, x, y, i: xp.stack([x, y])[:, None] @ xp.stack([y.T, x.T, y.T]),
    lambda xp, x, y, i: (xp.einsum("ij,kj,kl", x, y, x), xp.einsum("...ii->...", x[:5, :5])),
    lambda xp, x, y, i: (xp.tensordot(x, y, ([0], [0])), xp.trace(x, 1), xp.diag(x[0], -1)),
    lambda xp, x, y, i: (xp.concatenate([x, i[:2]]), xp.concatenate([x, y], None), xp.tril(x, 1)),
    lambda xp, x, y, i: (xp.roll(x, (2, -1), (0, 1)), xp.roll(x, 3), xp.tile(x, (2, 1, 3))),
    lambda xp, x, y, i: (xp.repeat(x, 2, 0), xp.moveaxis(x[None], 0, 2), x.T.reshape(ROWS, -1)),
    lambda xp, x, y, i: [xp.pad(x, ((2, 17), (11, 0)), m) for m in ("edge", "reflect")],
    lambda xp, x, y, i: xp.pad(x, ((2, 7), (5, 0)), "wrap"),
    lambda xp, x, y, i: (xp.pad(x, 9, "symmetric"), xp.pad(i, (1, 2), constant_values=(7, 8))),
    lambda xp, x, y, i: (x[i[0]], x[i, i.T[:1].T], x[::-2, None, 1], xp.take(x, i[1], 1)),
    lambda xp, x, y, i: (xp.sort(x, 0), xp.argsort(i, 1, "stable"), xp.median(x, 1)),
    lambda xp, x, y, i: [xp.searchsorted(xp.sort(i[0]), i, side) for side in ("left", "right")],
    lambda xp, x, y, i: (assigned(x, i[:, 0], y), assigned(x, x > 0, 0), assigned(i, 1, y[0])),
    lambda xp, x, y, i: (x * xp.linspace(0, 1, COLUMNS) + xp.eye(ROWS, COLUMNS, 1), xp.arange(9)),
    lambda xp, x, y, i: xp.meshgrid(x[0], y[:, 0]),
    lambda xp, x, y, i: (x[:0].sum(0), x[:0].T @ y[:0], xp.concatenate([x[:0], y]), x[:, :0] + 1),
    lambda xp, x, y, i: (xp.ptp(x, 0), xp.average(i, 1, abs(y[0])), xp.average(x, None, y * y)),
    lambda xp, x, y, i: [f(xp.log(x), 1) for f in (xp.nansum, xp.nanmean, xp.nanstd)],
    lambda xp, x, y, i: (xp.quantile(x, [0, 0.3, 1], 1), xp.percentile(i, 35, keepdims=True)),
    lambda xp, x, y, i: (xp.cov(x, y[0]), xp.corrcoef(i, rowvar=False), xp.cov(x[0], bias=True)),
    lambda xp, x, y, i: (*xp.histogram(i, 3, (-3, 3)), *xp.histogram(x, [-1, 0, 2], None, True)),
    lambda xp, x, y, i: (*xp.gradient(i, 0.5, 2), xp.interp(x, xp.sort(y[0]), y[1], right=7)),
    lambda xp, x, y, i: (xp.convolve(x[0], y[0, :4], "same"), xp.convolve(i[0], i[:, 0])),
    lambda xp, x, y, i: (xp.correlate(x[0, :4], y[0], "same"), xp.polyval(y[0, :3], x)),
    lambda xp, x, y, i: (xp.inner(x, y), xp.vdot(x, y), xp.isin(i, i[0, :3]), xp.sinc(i / 2)),
    lambda xp, x, y, i: (xp.nan_to_num(xp.log(i)), xp.select([i < 0, i < 2], [x, y], -1)),
    lambda xp, x, y, i: (xp.dstack([x, y]), xp.column_stack([x, y[:, 0]]), xp.rot90(x, 3)),
    lambda xp, x, y, i: (*xp.array_split(x, 3, 1), xp.append(x, 1), xp.subtract.outer(x[0], i[1])),
    lambda xp, x, y, i: (xp.mgrid[:ROWS, 0 : 1 : COLUMNS * 1j] * x, xp.indices(x.shape) + i),
    lambda xp, x, y, i: (xp.reciprocal(i | 1), xp.rint(i), xp.add(i[0], 1, out=y.copy())),
    lambda xp, x, y, i: xp.average(x.astype("float32"), 1, abs(i[0]).astype("int8") + 1),
    lambda xp, x, y, i: xp.pad(i[0], 1, constant_values=i[1, :2]),
    through_views,
    in_place,
]

# The shapes of these results depend on the data.
UNTRACED_CASES = [
    lambda xp, x, y, i: (x[x > 0], *xp.nonzero(i), xp.argwhere(i > 2), x[i[:, 0] > 0]),
    lambda xp, x, y, i: (*xp.unique(i, True, False, True), xp.bincount(abs(i[0]), x[0])),
    lambda xp, x, y, i: xp.repeat(x, abs(i[:, 0]), 0),
    lambda xp, x, y, i: (added_at(xp, i, [0, 0], 2 * y[:2]), added_at(xp, i > 0, [1], i[:1])),
    lambda xp, x, y, i: (*xp.histogram(x, weights=y), *xp.histogram(i, "auto"), xp.r_[x[0], 1:3]),
    lambda xp, x, y, i: (xp.cbrt(x), xp.linalg.lstsq(x, y, rcond=None)[0], *xp.triu_indices(4)),
]


def tensor_of(array, spec):
    if MODE != "sharded":
        return ts.asarray(array)
    return dist.shard(array, spec, dist.mesh(("a", "b"), (3, 2)))


@unittest.skipIf("TESSERA_TEST_NEEDS_GPU" in os.environ and not ts.runtime.has_gpu(), "no GPU")
class Namespace(unittest.TestCase):
    def check(self, case, is_traced):
        random = np.random.default_rng(case.__code__.co_firstlineno)
        x, y = random.standard_normal((2, ROWS, COLUMNS))
        arrays = x, y, random.integers(-4, 5, x.shape, dtype=np.int32)
        with warnings.catch_warnings(action="ignore"):
            expected = case(np, *arrays)
        ours = lambda *tensors: case(ts, *tensors)  # noqa: E731
        tensors = map(tensor_of, arrays, ("a,b", "b,*", "*,a"))
        results = (ts.jit(ours) if is_traced else ours)(*tensors)
        if isinstance(results, ts.Tensor):
            results, expected = [results], [expected]
        for number, (result, wanted) in enumerate(zip(results, expected, strict=True)):
            with self.subTest(result=number):
                self.assertEqual((result.dtype, result.shape), (wanted.dtype, wanted.shape))
                tolerance = 1e-6 if wanted.dtype == np.float32 else 1e-11
                np.testing.assert_allclose(np.asarray(result), wanted, tolerance, tolerance)

    def test_cases(self):
        for case in CASES + UNTRACED_CASES:
            with self.subTest(line=case.__code__.co_firstlineno):
                self.check(case, MODE == "sharded" and case in CASES)


@unittest.skipUnless(MODE == "small", "once is enough")
class Behaviour(unittest.TestCase):
    def test_mistakes_have_numpys_classes_and_name_the_cause(self):
        x = ts.ones((2, 3))
        for kind, part, call in [
            (ValueError, r"\(2, 3\) and \(2, 3\), as 3 is not 2", lambda: x @ x),
            (ValueError, r"\(2, 3\) and \(3, 2\)", lambda: ts.concat([x, x.T])),
            (ValueError, "at least one element", lambda: x[:0].max(0)),
            (ValueError, "negative power", lambda: ts.arange(3) ** -1),
            (ValueError, "negative power", lambda: 2 ** ts.arange(-1, 2)),
            (ValueError, '"wrap"', lambda: ts.pad(x, 1, "mean")),
            (ValueError, "operand 1", lambda: ts.einsum("ijk", x)),
            (ValueError, "too large", lambda: ts.tile(x, (2**40, 2**40))),
            (ValueError, "0 to 8 dimensions", lambda: ts.expand_dims(x, range(7))),
            (IndexError, "axis 2", lambda: x.sum(2)),
            (IndexError, "index 3 .* length 3", lambda: ts.take(x, [3], 1)),
            (OverflowError, "300 does not fit", lambda: ts.ones(2, ts.uint8) + 300),
            (TypeError, "real part", lambda: (x * 1j).astype(ts.float64)),
            (TypeError, "cannot take", lambda: x & x),
        ]:
            with self.subTest(part), self.assertRaisesRegex(kind, part):
                call()

    def test_narrow_floats_are_summed_in_f32(self):
        for dtype in ts.bf16, ts.f16:
            ones = ts.ones(4096, dtype)
            for total in ones.sum(), ones @ ones, ones.cumsum()[-1], ones.mean() * 4096:
                self.assertEqual((total.dtype, float(total)), (dtype, 4096))
            taps = ts.asarray([4096] + [1] * 31, dtype)
            self.assertEqual(ts.convolve(ones[:32], taps[::-1], "valid").tolist(), [4128])
            self.assertEqual(float(ts.average(ones, weights=ones * 32)), 1)

    def test_complex_functions_keep_their_type_and_match_numpy(self):
        z = np.array([0.3 - 0.8j, -1.5 + 0.4j], np.complex64)
        names = "reciprocal square sqrt exp expm1 log log1p log2 log10 sin cos tan sinh cosh tanh"
        for name in f"{names} arcsin arccos arctan arcsinh arccosh arctanh".split():
            with self.subTest(name):
                result = getattr(ts, name)(z)
                self.assertEqual(result.dtype, ts.complex64)
                np.testing.assert_allclose(np.asarray(result), getattr(np, name)(z), 1e-5)

    def test_numpys_functions_use_ours(self):
        x = ts.arange(4.0)
        for result in np.sin(x), np.ones(4) + x, np.sum(x), np.add.reduce(x), np.roll(x, 1):
            self.assertIsInstance(result, ts.Tensor)
        total = np.ones(4)
        total += x
        self.assertEqual(total.tolist(), [1, 2, 3, 4])

    def test_numpys_other_functions_get_only_small_snapshots(self):
        x = ts.arange(4.0)
        self.assertEqual(np.nanmedian(x), 1.5)
        for write in lambda: np.put(x, 0, 1), lambda: ts.hsplit(x, 2)[0].fill(1):
            with self.assertRaisesRegex(ValueError, "read-only"):
                write()
        for function in np.cbrt, np.nanmedian, ts.cbrt, ts.nanmedian, ts.linalg.eig:
            with self.assertRaisesRegex(TypeError, r"gather a tensor of shape \(4096, 4096\)"):
                function(ts.ones((4096, 4096)))

    def test_the_namespace_has_numpys_other_names(self):
        x = ts.arange(4.0)
        ts.put(x, [0], 7)
        ts.maximum.at(x, [1, 1], [5, 3])
        self.assertEqual(x.tolist(), [7, 5, 2, 3])
        self.assertTrue(ts.issubdtype(x.dtype, ts.floating))
        self.assertEqual(float(ts.trapezoid(x, x)), -20)
        with tempfile.TemporaryDirectory() as folder:
            ts.savetxt(f"{folder}/x.txt", x)
            self.assertTrue(ts.array_equal(ts.loadtxt(f"{folder}/x.txt"), x))
        with self.assertRaisesRegex(AttributeError, "'tessera.linalg' has no attribute 'lu'"):
            ts.linalg.lu(x)

    def test_numpys_other_distributions_follow_the_seed(self):
        draws = []
        for seed in 1, 1, 2:
            ts.random.seed(seed)
            draws.append(ts.random.poisson(4.0, 2000))
        self.assertEqual([ts.array_equal(draws[0], each) for each in draws], [True, True, False])
        self.assertAlmostEqual(float(draws[0].mean()), 4, delta=0.2)
        with self.assertRaises(ts.TracedValueError):
            ts.jit(lambda: ts.random.poisson(4.0))()


if __name__ == "__main__":
    main()
