"""Transforms, linear algebra, convolution, pooling and sorting, against NumPy and plain loops.

Small tensors fold on the host. Large and sharded ones run as tasks, on the GPU if there is one.
"""

import functools
import itertools
import os
import re
import unittest
from pathlib import Path

import numpy as np
from support import JobTest, main

import tessera as ts
from tessera import dist, nn

TYPES = np.float32, np.float64, np.complex64, np.complex128


class Case(unittest.TestCase):
    def setUp(self):
        self.random = np.random.default_rng(18)

    def normal(self, *shape, dtype=np.float64):
        x = self.random.standard_normal(shape)
        if np.dtype(dtype).kind == "c":
            x = x + 1j * self.random.standard_normal(shape)
        return np.asarray(x, dtype)

    def definite(self, *shape, dtype=np.float64):
        x = self.normal(*shape, shape[-1], dtype=dtype)
        return (x @ adjoint(x) / shape[-1] + np.eye(shape[-1])).astype(dtype)

    def close(self, got, wanted, tolerance=None):
        """The tolerance is relative to the greatest element. TF32 would exceed the default."""
        got, wanted = np.asarray(got), np.asarray(wanted)
        self.assertEqual(got.shape, wanted.shape)
        tolerance = tolerance or (4e-5 if got.dtype.char in "fF" else 1e-11)
        scale = np.abs(wanted).max(initial=1e-30)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * scale)

    def check_gradient(self, function, *values, orders=2, place=ts.asarray):
        """Compares derivatives along random directions with central differences."""
        inputs = [place(x) for x in values]
        result = function(*inputs)
        weights = ts.asarray(self.normal(*result.shape, dtype=np.asarray(result).dtype))
        directions = [ts.asarray(self.normal(*x.shape, dtype=x.dtype)) for x in values]

        def loss(xs):
            y = ts.real(function(*xs) * weights)
            return ts.sum(y + y * y / y.size)

        def slope_of(f):
            def slope(xs):
                pairs = zip(ts.grad(f)(xs), directions, strict=True)
                return sum(ts.sum(ts.real(ts.conj(g) * d)) for g, d in pairs)

            return slope

        for _ in range(orders):
            ends = [
                loss([x + h * d for x, d in zip(inputs, directions, strict=True)])
                for h in (1e-6, -1e-6)
            ]
            loss = slope_of(loss)
            wanted = (float(ends[0]) - float(ends[1])) / 2e-6
            self.assertAlmostEqual(float(loss(inputs)), wanted, delta=2e-6 * (1 + abs(wanted)))

    def check_factorizations(self, batch, n, dtype, place=ts.asarray):
        a, right = self.definite(*batch, n, dtype=dtype), self.normal(*batch, n, 3, dtype=dtype)
        general = (a + np.triu(a, 1) / 2)[..., ::-1, :]
        self.close(ts.linalg.cholesky(place(np.tril(a))), np.linalg.cholesky(a))
        self.close(ts.linalg.solve(place(general), right), np.linalg.solve(general, right))
        got = ts.linalg.solve_triangular(place(a), right, lower=True)
        self.close(got, np.linalg.solve(np.tril(a), right))
        for got, wanted in zip(
            ts.linalg.slogdet(place(general)), np.linalg.slogdet(general), strict=True
        ):
            self.close(got, wanted)
        values, vectors = map(np.asarray, ts.linalg.eigh(place(np.tril(a))))
        self.close(values, np.linalg.eigvalsh(a))
        self.close(ts.linalg.eigvalsh(place(a)), values)
        self.close(vectors * values[..., None, :] @ adjoint(vectors), a)
        tall = self.normal(*batch, n + 2, n, dtype=dtype)
        for is_complete in False, True:
            q, r = map(
                np.asarray, ts.linalg.qr(place(tall), "complete" if is_complete else "reduced")
            )
            self.close(q @ np.triu(r), tall)
            u, s, vh = map(np.asarray, ts.linalg.svd(place(tall), is_complete))
            self.close(u[..., :n] * s[..., None, :] @ vh, tall)
            for basis in q, u:
                identity = np.eye(n + 2 * is_complete) + np.zeros((*batch, 1, 1))
                self.close(adjoint(basis) @ basis, identity)
        self.close(ts.linalg.svdvals(place(tall)), np.linalg.svd(tall, compute_uv=False))

    def check_conv(self, x, w, place_x=ts.asarray, place_w=ts.asarray, **options):
        """The gradients are checked as adjoints, since a convolution is linear in each operand."""
        y, pull = ts.vjp(lambda x, w: nn.conv(x, w, **options), place_x(x), place_w(w))
        self.assertEqual(np.asarray(y).dtype, x.dtype)
        tolerance = 2e-3 if x.dtype == np.float16 else None
        self.close(y, convolved(x, w, **options), tolerance)
        g = self.normal(*y.shape, dtype=x.dtype)
        for got, wanted in zip(
            pull(ts.asarray(g)), convolved(x, w, cotangent=g, **options), strict=True
        ):
            self.close(got, wanted, tolerance)

    def check_sort(self, x, place=ts.asarray, axis=-1):
        order = np.argsort(x, axis, kind="stable")
        backwards = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, "stable"), axis)
        for descending, wanted in (False, order), (True, backwards):
            got = ts.argsort(place(x), axis, descending=descending)
            np.testing.assert_array_equal(np.asarray(got), wanted)
            got = np.asarray(ts.sort(place(x), axis, descending=descending))
            self.assertTrue(got.tobytes() == np.take_along_axis(x, wanted, axis).tobytes())

    def awkward(self, *shape, dtype):
        """Values with ties, and with the extremes of their type."""
        x = (self.normal(*shape) * 50).astype(np.int64).astype(dtype)
        if x.dtype.kind == "f":
            special = [-0.0, 0.0, np.nan, -np.nan, np.inf, -np.inf, np.finfo(dtype).tiny]
        else:
            special = [np.iinfo(dtype).min, np.iinfo(dtype).max] if dtype is not bool else [False]
        x.flat[::7] = self.random.choice(np.array(special, dtype), x.flat[::7].size)
        return x


def adjoint(x):
    return np.conj(np.swapaxes(x, -1, -2))


def windows(space, kernel, stride, padding, dilation):
    """The padding for np.pad, and for each element of the kernel the slices that it reads."""
    stride, dilation = (np.broadcast_to(v, len(space)) for v in (stride, dilation))
    spans = (np.array(kernel) - 1) * dilation + 1
    if padding == "same":
        total = np.maximum((-(-np.array(space) // stride) - 1) * stride + spans - space, 0)
        pads = np.stack([total // 2, total - total // 2], 1)
    else:
        pads = np.broadcast_to(np.reshape(padding, (-1, 1)), (len(space), 2))
    lengths = space + pads.sum(1) - spans + 1
    slices = {
        tap: (
            ...,
            *(
                slice(t * d, t * d + n, s)
                for t, d, n, s in zip(tap, dilation, lengths, stride, strict=True)
            ),
        )
        for tap in np.ndindex(*kernel)
    }
    return [(0, 0), (0, 0), *pads], slices


def convolved(x, w, stride=1, padding=0, dilation=1, groups=1, cotangent=None):
    """A convolution in f64, or its two gradients."""
    pads, slices = windows(x.shape[2:], w.shape[2:], stride, padding, dilation)

    def grouped(v, axis):
        return v.astype(float).reshape(*v.shape[:axis], groups, -1, *v.shape[axis + 1 :])

    xs, ws = grouped(np.pad(x, pads), 1), grouped(w, 0)
    if cotangent is None:
        y = sum(np.einsum("ngc...,gfc->ngf...", xs[at], ws[(..., *k)]) for k, at in slices.items())
        return y.reshape(len(x), len(w), *y.shape[3:])
    g, dx, dw = grouped(cotangent, 1), np.zeros_like(xs), np.zeros_like(ws)
    for k, at in slices.items():
        dx[at] += np.einsum("ngf...,gfc->ngc...", g, ws[(..., *k)])
        terms = np.einsum("ngf...,ngc...->gfc...", g, xs[at])
        dw[(..., *k)] = terms.reshape(*terms.shape[:3], -1).sum(-1)
    inside = (
        slice(before, before + n) for (before, _), n in zip(pads[2:], x.shape[2:], strict=True)
    )
    return dx[(..., *inside)].reshape(x.shape), dw.reshape(w.shape)


def pooled(x, kernel, stride, padding, dilation=1, *, is_maximum):
    pads, slices = windows(x.shape[2:], kernel, stride, padding, dilation)
    x = np.pad(x, pads, constant_values=-np.inf if is_maximum else 0)
    return (np.max if is_maximum else np.mean)([x[at] for at in slices.values()], axis=0)


class Small(Case):
    def test_transforms_along_one_axis(self):
        names = "fft", "ifft", "rfft", "irfft", "hfft", "ihfft"
        settings = (None, -1, None), (7, 0, "ortho"), (4, 1, "forward"), (1, 1, None), (13, 2, None)
        for name, dtype, (n, axis, norm) in itertools.product(names, TYPES, settings):
            x = self.normal(3, 6, 5, dtype=dtype)
            if name not in ("rfft", "ihfft") or x.dtype.kind == "f":
                got = np.asarray(getattr(ts.fft, name)(x, n, axis, norm))
                self.assertEqual(got.real.dtype, x.real.dtype)
                self.close(got, getattr(np.fft, name)(x, n, axis, norm))

    def test_transforms_along_several_axes(self):
        x = self.normal(2, 3, 2, 5, 4)
        settings = {}, {"axes": (3, 0)}, {"s": (4, 7), "axes": (-1, 1), "norm": "ortho"}
        for name, options in itertools.product(("fft", "ifft", "rfft", "irfft"), settings):
            for full in name + "n", name + "2":
                if full != "irfft2" or options:
                    self.close(
                        getattr(ts.fft, full)(x, **options), getattr(np.fft, full)(x, **options)
                    )
        for dtype in np.complex64, np.complex128:  # whose columns go through a buffer
            wide = self.normal(40, 128, dtype=complex).astype(dtype)
            np.testing.assert_allclose(ts.fft.fft(wide, axis=0), np.fft.fft(wide, axis=0), 0, 1e-4)
        self.assertEqual(ts.fft.rfft(np.zeros((0, 6))).shape, (0, 4))
        for name in "fftshift", "ifftshift":
            self.close(getattr(ts.fft, name)(x, (1, 3)), getattr(np.fft, name)(x, (1, 3)))
        for name, n in itertools.product(("fftfreq", "rfftfreq"), (1, 6, 7)):
            self.close(getattr(ts.fft, name)(n, d=0.1), getattr(np.fft, name)(n, 0.1))

    def test_gradients_of_transforms(self):
        for n in 6, 7:
            for name in "fft", "ifft", "irfft", "hfft", "rfft", "ihfft":
                x = self.normal(5, 3, dtype=float if name in ("rfft", "ihfft") else complex)
                self.check_gradient(functools.partial(getattr(ts.fft, name), n=n, axis=0), x)
        self.check_gradient(ts.fft.fft2, self.normal(4, 3))

    def test_factorizations(self):
        for dtype in TYPES:
            self.check_factorizations((2, 1, 3), 5, dtype)
        wide = self.normal(3, 5, dtype=complex)
        self.close(ts.matmul(*ts.linalg.qr(wide)), wide)
        self.close(ts.linalg.pinv(wide), np.linalg.pinv(wide))
        self.assertEqual(ts.linalg.solve(ts.eye(2, dtype=ts.f32), ts.ones(2, ts.i8)).dtype, ts.f64)
        self.close(
            ts.linalg.cholesky(np.triu(a := self.definite(4, dtype=complex)), upper=True),
            adjoint(np.linalg.cholesky(a)),
        )
        self.close(ts.linalg.eigvalsh(np.triu(a), "U"), np.linalg.eigvalsh(a))
        self.close(ts.linalg.solve([a, 2 * a], np.ones(4)), np.linalg.inv([a, 2 * a]).sum(-1))
        for n in -3, 0, 6:
            self.close(ts.linalg.matrix_power(a, n), np.linalg.matrix_power(a, n))
        self.assertEqual(int(ts.linalg.matrix_rank(wide.T @ wide)), 3)

    def test_determinants_and_empty_matrices(self):
        self.close(ts.linalg.det(np.diag([1e200, 1e200, -1e-200, 1e-200])), -1.0)
        self.assertEqual(float(ts.linalg.det([[1, 2], [2, 4]])), 0)
        self.assertEqual([float(x) for x in ts.linalg.slogdet(np.zeros((2, 2)))], [0, -np.inf])
        self.close(ts.linalg.det(np.zeros((2, 0, 0))), [1.0, 1.0])
        self.assertEqual(ts.linalg.inv(np.zeros((0, 3, 3))).shape, (0, 3, 3))
        self.close(ts.linalg.qr(np.zeros((3, 0)), "complete").Q, np.eye(3))
        self.assertEqual(ts.linalg.inv(np.eye(2, dtype=np.float16)).dtype, ts.float16)

    def test_norms_and_products(self):
        x = self.normal(3, 4, 5, dtype=complex)
        for order in None, 0, 1, 2, 3.5, -1, np.inf, -np.inf:
            self.close(ts.linalg.norm(x, order, 1), np.linalg.norm(x, order, 1))
        for order in None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf:
            self.close(
                ts.linalg.norm(x, order, (2, 0), True), np.linalg.norm(x, order, (2, 0), True)
            )
        y = self.normal(3, 1, 5)
        self.close(ts.linalg.cross(x, y, axis=-3), np.cross(x, y, axis=-3))
        self.close(ts.linalg.trace(x, offset=1), np.trace(x, 1, -2, -1))

    def test_gradients_of_factorizations(self):
        la = ts.linalg

        def eigenvectors(a):
            values, vectors = la.eigh(a)
            return vectors * ts.sin(values)[..., None, :] @ ts.conj(vectors).mT

        def polar(a):
            u, s, vh = la.svd(a, full_matrices=False)
            return u * ts.sin(s)[..., None, :] @ vh

        for dtype in float, complex:
            a, right = self.definite(2, 4, dtype=dtype), self.normal(4, 3, dtype=dtype)
            for function in la.cholesky, la.eigvalsh, eigenvectors:
                with self.subTest(function.__name__, dtype=dtype):
                    self.check_gradient(function, a)
            a += self.normal(2, 4, 4, dtype=dtype) / 4
            for function in la.inv, la.det, lambda a: ts.stack(la.slogdet(a)):
                self.check_gradient(function, a)
            self.check_gradient(la.solve, a, right)
            for lower, unit in itertools.product((False, True), repeat=2):
                options = {"lower": lower, "unit_diagonal": unit}
                self.check_gradient(
                    lambda a, b, o=options: la.solve_triangular(a, b, **o), a, right
                )
            tall = [la.svdvals, polar, la.pinv, lambda a: la.qr(a).Q, lambda a: la.qr(a).R]
            for (number, function), x in itertools.product(enumerate(tall), (right, right.T)):
                with self.subTest(number, dtype=dtype, shape=x.shape):
                    self.check_gradient(function, x)
            self.check_gradient(la.pinv, np.eye(3, 2, dtype=dtype))

    def test_convolutions(self):
        for trial in range(45):
            dims, (groups, channels, filters) = 1 + trial % 3, self.random.integers(1, 3, 3)
            kernel, stride, dilation, padding = self.random.integers(1, 4, (4, dims))
            space = (kernel - 1) * dilation + self.random.integers(1, 3, dims)
            dtype = TYPES[trial % 2]
            self.check_conv(
                self.normal(1, groups * channels, *space, dtype=dtype),
                self.normal(groups * filters, channels, *kernel, dtype=dtype),
                stride=stride.tolist(),
                padding=(padding - 1).tolist() if trial % 5 else "same",
                dilation=dilation.tolist(),
                groups=int(groups),
            )
        operands = self.normal(2, 4, 6, 5), self.normal(6, 2, 3, 2), self.normal(6)
        self.check_gradient(lambda *xs: nn.conv(*xs, (2, 1), 1, groups=2), *operands)

    def test_pooling(self):
        for kernel, stride, padding in [
            ((3,), 2, 1),
            ((2, 3), (2, 3), 0),
            ((2, 7, 3), 2, "same"),
            ((7, 7), 1, 0),
        ]:
            x = self.normal(2, 2, *[7] * len(kernel))
            for pool, is_maximum in (nn.max_pool, True), (nn.avg_pool, False):
                self.close(
                    pool(x, kernel, stride, padding),
                    pooled(x, kernel, stride, padding, is_maximum=is_maximum),
                )
        line = self.normal(1, 1, 300)
        for size, stride in (300, 1), (37, 1), (45, 12), (64, 64):
            for pool, is_maximum in (nn.max_pool, True), (nn.avg_pool, False):
                wanted = pooled(line, (size,), stride, 0, is_maximum=is_maximum)
                self.close(pool(line, size, stride), wanted)
        for pool in nn.max_pool, nn.avg_pool:
            self.check_gradient(lambda x, pool=pool: pool(x, 3, 2, 1), x)
        self.close(nn.max_pool(x, 2, 1, 0, 3), pooled(x, (2, 2), 1, 0, 3, is_maximum=True))
        self.assertEqual(nn.max_pool([[[-5, -7]]], 2, padding=1).tolist(), [[[-5, -7]]])
        self.assertTrue(np.isnan(nn.max_pool([[[np.nan, 1, 1, np.nan]]], 2).tolist()).all())
        tied = ts.grad(lambda x: ts.sum(nn.max_pool(x, 2)))(ts.ones((1, 1, 2, 2)))
        self.assertEqual(tied.tolist(), [[[[1, 0], [0, 0]]]])

    def test_sorting(self):
        for dtype in (
            bool,
            np.int8,
            np.uint16,
            np.int32,
            np.uint32,
            np.int64,
            np.uint64,
            np.float32,
            float,
        ):
            self.check_sort(self.awkward(2, 1, 40, 3, 2, dtype=dtype), axis=2)
        self.check_gradient(lambda x: ts.sort(x, 0, descending=True), self.normal(6, 3))

    def test_gradients_through_jit(self):
        def loss(a, w):
            y = ts.fft.irfft(ts.sort(nn.conv(ts.linalg.inv(a)[None, None], w)))
            return ts.sum(y * y) + ts.linalg.slogdet(a).logabsdet

        operands = ts.asarray(self.definite(4)), ts.asarray(self.normal(1, 1, 2, 2))
        wanted = ts.grad(loss)(*operands)
        for gradient in ts.jit(ts.grad(loss)), ts.grad(ts.jit(loss)), ts.grad(ts.remat(loss)):
            self.close(gradient(*operands), wanted)

    def test_mistakes(self):
        image, weights, la = np.ones((1, 4, 5, 5)), np.ones((2, 4, 3, 3)), ts.linalg
        for kind, text, mistake in [
            (la.LinAlgError, "singular", lambda: la.solve([[1, 2], [2, 4]], [1, 1])),
            (la.LinAlgError, "singular", lambda: la.solve_triangular([[1, 2], [3, 0]], [1, 1])),
            (la.LinAlgError, "positive definite", lambda: la.cholesky([[1, 2], [2, 1]])),
            (la.LinAlgError, "converge", lambda: la.svd(np.diag([np.inf, 1, 1]) + 1)),
            (la.LinAlgError, "square", lambda: la.inv(np.ones((2, 3)))),
            (ValueError, "right sides", lambda: la.solve(np.eye(2), np.ones(3))),
            (ValueError, "order 3", lambda: la.matrix_norm(np.eye(2), ord=3)),
            (TypeError, "reduced", lambda: ts.grad(lambda a: ts.sum(la.svd(a).U))(ts.ones((3, 2)))),
            (ValueError, "0 points", lambda: ts.fft.irfft([1])),
            (ValueError, "ortho", lambda: ts.fft.fft([1, 2], norm="unit")),
            (TypeError, "complex", lambda: ts.fft.rfft([1j, 2])),
            (ValueError, "2 groups", lambda: nn.conv(image, weights, groups=2)),
            (ValueError, "spans 7", lambda: nn.conv(image, weights, dilation=3)),
            (ValueError, "stride", lambda: nn.conv(image, weights, stride=0)),
            (ValueError, "bias", lambda: nn.conv(image, weights, np.ones(3))),
            (ValueError, "kernel_size", lambda: nn.max_pool(image, (2, 2, 2))),
        ]:
            with self.subTest(text), self.assertRaisesRegex(kind, text):
                mistake()


def placed(x):
    """A tensor with a layout, whose operations are tasks whatever its size."""
    return dist.shard(x, "", dist.mesh("all", 1))


class Large(Case):
    def test_transforms(self):
        prime = self.normal(100_003, dtype=complex)
        self.close(ts.fft.fft(placed(prime)), np.fft.fft(prime))
        for shape, dtype in ((3, 90, 401), np.complex64), ((70, 45, 32), complex):
            x = self.normal(*shape, dtype=dtype)
            self.close(ts.fft.fftn(placed(x)), np.fft.fftn(x))
            self.close(ts.fft.rfft(placed(x.real)), np.fft.rfft(x.real))
            self.close(ts.fft.irfft(placed(x), shape[-1]), np.fft.irfft(x, shape[-1]))

    def test_factorizations(self):
        for dtype, batch, n in zip(TYPES, [(3,), (), (2,), (2, 2)], [40, 90, 33, 20], strict=True):
            self.check_factorizations(batch, n, dtype, placed)
        a = self.definite(6, dtype=complex)
        self.check_gradient(ts.linalg.solve, a + np.triu(a), a, orders=1, place=placed)
        self.check_gradient(ts.linalg.inv, a.real + np.triu(a.real), orders=1, place=placed)

    def test_convolutions(self):
        for dtype, image, weights, options in [
            (np.float32, (3, 64, 20, 21), (16, 64, 3, 3), {"padding": 1}),
            (np.float16, (2, 16, 18, 18), (8, 16, 3, 3), {"stride": 2}),
            (np.float32, (2, 6, 9, 10, 11), (6, 1, 3, 2, 3), {"groups": 6, "dilation": 2}),
            (float, (1, 4, 9000), (6, 2, 40), {"groups": 2, "padding": 30}),
        ]:
            x, w = self.normal(*image, dtype=dtype), self.normal(*weights, dtype=dtype)
            self.check_conv(x, w, placed, **options)

    def test_a_repeated_step(self):
        @ts.jit
        def step(x, w):
            y = ts.sort(nn.conv(x, w, padding=1))
            return ts.fft.irfft(ts.fft.rfft(y))

        wanted, w = self.normal(2, 4, 8, 8), self.normal(4, 4, 3, 3)
        x, weights = placed(wanted), placed(w)
        for _ in range(30):
            x, wanted = step(x, weights), np.sort(convolved(wanted, w, padding=1))
        self.close(x, wanted)

    def test_sorting(self):
        for dtype, shape in (
            (np.float32, [70_001]),
            (float, [66_000]),
            (np.int32, [3, 2, 4100]),
            (np.uint64, [900, 19]),
            (float, [3, 30, 1000]),  # whose rows are padded
        ):
            self.check_sort(self.awkward(*shape, dtype=dtype), placed)
        self.check_sort(self.normal(70_000, dtype=np.float32), placed)
        self.check_sort(np.zeros(70_000, np.int32), placed)


class Sharded(Case):
    """The extents do not divide evenly, and some shards are empty."""

    def on(self, spec):
        return lambda x: dist.shard(x, spec, dist.mesh(("a", "b"), (2, 3)))

    def test_transforms(self):
        x = self.normal(7, 10, 9)
        for spec in "a,b,*", "*,a,b":
            spectrum = ts.fft.rfftn(self.on(spec)(x))
            self.close(spectrum, np.fft.rfftn(x))
            self.close(ts.fft.irfftn(spectrum, x.shape), x)
        self.check_gradient(ts.fft.rfft2, x, orders=1, place=self.on("b,a,*"))

    def test_factorizations(self):
        self.check_factorizations((2,), 6, complex, self.on("b,a,*"))

    def test_convolutions(self):
        for image, weights, specs, options in [
            ((5, 4, 6, 6), (3, 4, 3, 3), ("b,a", "*,a"), {"padding": 1}),
            ((2, 3, 8), (5, 3, 3), ("b", "a"), {}),
            ((2, 8, 6, 6), (4, 2, 2, 2), ("a,b", "b"), {"groups": 4}),
            ((1, 2, 11, 13), (3, 2, 3, 5), ("*,*,a,b", ""), {"padding": "same"}),
            ((1, 2, 15, 12), (3, 2, 1, 4), ("*,*,b,a", ""), {"stride": 3, "padding": (2, 0)}),
            (
                (1, 2, 10, 4, 3),
                (2, 2, 3, 2, 2),
                ("*,a,b", ""),
                {"stride": 2, "dilation": (2, 1, 1)},
            ),
        ]:
            with self.subTest(specs):
                x, w = self.normal(*image), self.normal(*weights)
                self.check_conv(x, w, *map(self.on, specs), **options)

    def test_pooling_and_sorting(self):
        x = self.normal(3, 2, 11, 9)
        got = nn.max_pool(self.on("a,*,b")(x), 3, 2, 1)
        self.close(got, pooled(x, (3, 3), 2, 1, is_maximum=True))
        self.check_sort(self.awkward(5, 4, 30, dtype=np.float32), self.on("a,b"))
        self.check_sort(self.awkward(5, 30, dtype=np.int64), self.on("a,b"))
        self.check_gradient(ts.sort, x, orders=1, place=self.on("b"))


class Jobs(JobTest):
    def test_a_task_that_fails_names_its_line(self):
        for name, reason in ("inv", "is singular"), ("cholesky", "is not positive definite"):
            text = f"""
            x = dist.shard(np.zeros((2, 3, 3)), "a", dist.mesh("a", 2))
            y = ts.linalg.{name}(x)
            print(y)
            """
            printed = self.job(text, fails=True, TSR_GPU=os.environ.get("TSR_GPU", "auto"))
            self.assertRegex(printed, f"{self.line(name)}: .*the matrix {reason}")

    def test_the_manual(self):
        """A comment after ts.print is what that prints."""
        page = (Path(__file__).parents[2] / "docs/libraries.md").read_text()
        (text,) = re.findall(r"^```python\n(.*?)^```$", page, re.M | re.S)
        self.assertEqual(self.job(text, 2), "".join(re.findall(r"ts\.print\(.*  # (.*\n)", text)))

    def sent(self, shape, spec, work):
        text = f"""
        x = dist.tensor({shape}, layout="{spec}", mesh=dist.mesh("a", 2), dtype=ts.f64) + 1
        ts.print(ts.sum(ts.abs({work})))
        """
        return self.stats(text, 2)["bytes_sent"]

    def test_only_transposes_and_halos_travel(self):
        """Each of two ranks also sends its part of the sum."""
        self.assertEqual(self.sent((64, 96), "a,*", "ts.fft.fft2(x)"), 64 * 96 * 16 // 2 + 2 * 8)
        conv = "ts.nn.conv(x, ts.ones((2, 2, 3, 3)), padding=1)"
        self.assertEqual(self.sent((1, 2, 64, 96), "*,*,a,*", conv), 2 * (2 * 96 * 8) + 2 * 8)


if __name__ == "__main__":
    main()
