"""Attention on tensors that are too large to be computed at once, and dense layers in 8 bits."""

import unittest

import numpy as np
from support import main

import tessera as ts
from tessera import dist, nn

numbers = np.random.default_rng(19)


def reference(q, k, v, sees, cotangent):
    """The output and the three gradients, in f64."""
    group, scale = q.shape[2] // k.shape[2], q.shape[3] ** -0.5
    q, k, v, g = (
        x.astype(float).swapaxes(1, 2)
        for x in (q, k.repeat(group, 2), v.repeat(group, 2), cotangent)
    )
    weights = np.where(sees, np.exp(q @ k.swapaxes(2, 3) * scale), 0)
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    d_weights = g @ v.swapaxes(2, 3)
    d_scores = scale * weights * (d_weights - (weights * d_weights).sum(-1, keepdims=True))
    shared = (d_scores.swapaxes(2, 3) @ q, weights.swapaxes(2, 3) @ g)
    shared = [x.reshape(len(x), -1, group, *x.shape[2:]).sum(2) for x in shared]
    return [x.swapaxes(1, 2) for x in (weights @ v, d_scores @ k, *shared)]


def operands(queries, keys, heads, groups, dtype=ts.float32, batch=2):
    shapes = (queries, heads, 24), (keys, groups, 24), (keys, groups, 10), (queries, heads, 10)
    return [np.asarray(ts.asarray(numbers.normal(size=(batch, *s)), dtype)) for s in shapes]


class Attention(unittest.TestCase):
    def check(self, arrays, sees, dtype=ts.float32, layout=None, joins=False, **options):
        mesh = dist.mesh(("x", "y"), (3, 2))
        shapes = [x.shape for x in arrays]
        given = [x.reshape(*x.shape[:2], -1) if joins else x for x in arrays]
        given = [
            dist.shard(x, layout, mesh, dtype) if layout else ts.asarray(x, dtype) for x in given
        ]

        def attend(*xs):
            return nn.attention(
                *(x.reshape(s) for x, s in zip(xs, shapes, strict=False)), **options
            )

        @ts.jit
        def both(q, k, v, cotangent):
            output, backward = ts.vjp(attend, q, k, v)
            return output, *backward(cotangent.reshape(output.shape))

        self.assertIn("attention_gradient", both.explain(*given))
        tolerance = {ts.float32: 2e-6, ts.float16: 2e-3, ts.bfloat16: 2e-2}[dtype]
        expected = reference(*arrays[:3], sees, arrays[3])
        for found, right in zip(both(*given), expected, strict=True):
            self.assertEqual(found.dtype, dtype)
            found = np.asarray(found).reshape(right.shape)
            np.testing.assert_allclose(found, right, 0, tolerance * max(1, np.abs(right).max()))

    def test_several_blocks_of_queries_and_keys_in_each_type(self):
        for dtype in ts.float32, ts.bfloat16, ts.float16:
            sees = np.tri(131, 301, 170, bool)
            self.check(operands(131, 301, 4, 2, dtype), sees, dtype, causal=True)

    def test_queries_that_see_nothing_give_zeros(self):
        self.check(operands(140, 7, 2, 2), np.tri(140, 7, -133, bool), causal=True)

    def test_one_query_with_few_and_many_heads(self):
        for heads in 3, 130:
            self.check(operands(1, 270, heads, 1), np.arange(270) <= 260, start=260, joins=True)

    def test_masks_broadcast(self):
        for queries, shape in (9, (270,)), (9, (2, 1, 9, 270)), (1, (6, 1, 270)), (9, (9, 1)):
            mask = numbers.random(shape) < 0.5
            mask[..., :258] &= shape[-1] == 1
            self.check(operands(queries, 270, 6, 3), mask, layout="*,*,x", mask=ts.asarray(mask))

    def test_uneven_and_empty_shards(self):
        arrays, sees = operands(20, 20, 10, 5), np.tri(20, dtype=bool)
        for layout, joins in ("x,*,y", False), ("*,y,x", True), ("*,x+y", False):
            self.check(arrays, sees, layout=layout, joins=joins, causal=True)

    def test_a_cache_is_read_only_as_far_as_it_is_filled(self):
        q, k, v, cotangent = operands(3, 600, 4, 2)
        expected = reference(q, k, v, np.tri(3, 600, 257, bool), cotangent)[0]
        k[:, 260:] = v[:, 260:] = np.nan
        found = nn.attention(q, k, v, causal=True, start=ts.asarray(257))
        np.testing.assert_allclose(np.asarray(found), expected, atol=2e-6)

    def test_large_scores_and_nans(self):
        q, k, v, _ = operands(8, 600, 1, 1, batch=1)
        q[0, 0] = 100 * k[0, 500]
        q[0, 1, 0, 0] = np.nan
        found = np.asarray(nn.attention(q, k, v))[0, :, 0]
        np.testing.assert_allclose(found[0], v[0, 500, 0], 1e-6)
        self.assertEqual(np.isnan(found).all(1).tolist(), [False, True] + [False] * 6)

    def test_split_heads_send_nothing(self):
        mesh = dist.mesh("tp", 2)
        q = dist.tensor((1, 1, 9 * 16), "*,*,tp:48", mesh, ts.float32)
        cache = dist.tensor((1, 99, 3, 16), "*,*,tp", mesh, ts.float32)
        step = ts.jit(lambda q, k: nn.attention(q.reshape(1, 1, 9, 16), k, k, start=5) * 2)
        self.assertIn(" 0 transfers", step.explain(q, cache))

    def test_second_derivatives_and_export_use_the_definition(self):
        def curvature(*xs):
            first = ts.grad(lambda *xs: ts.sum(nn.attention(*xs, causal=True) ** 2), (0, 1, 2))
            return ts.grad(lambda *xs: sum(ts.sum(g * g) for g in first(*xs)), (0, 1, 2))(*xs)

        arrays = operands(3, 4, 2, 1, batch=1)[:3]
        dist.tensor(1, "x", dist.mesh("x", 1))  # Until there is a region, the task is not used.
        traced, expected = ts.jit(curvature), curvature(*(ts.asarray(x, float) for x in arrays))
        self.assertIn("attention_gradient", traced.explain(*arrays))
        self.assertIn("linalg.generic", traced.code("linalg", *arrays))
        for found, right in zip(traced(*arrays), expected, strict=True):
            np.testing.assert_allclose(np.asarray(found), np.asarray(right), 1e-3, 1e-3)

    def test_mistakes(self):
        q, k, v, _ = operands(3, 600, 4, 2)
        with self.assertRaisesRegex(TypeError, "start of attention is an integer"):
            nn.attention(q, k, v, start=1.5)
        with self.assertRaisesRegex(ValueError, "broadcast"):
            nn.attention(q, k, v, mask=np.ones((2, 600), bool))


def rounded(x, digits, least_exponent, top_exponent):
    """To a float of so many binary digits, once the largest has been scaled to `top_exponent`."""
    scale = 2.0 ** (np.frexp(np.abs(x).max())[1] - top_exponent)
    unit = 2.0 ** (np.maximum(np.frexp(x / scale)[1], least_exponent) - digits)
    return np.round(x / scale / unit) * unit * scale


class Dense(unittest.TestCase):
    def test_8_bit_products_are_scaled_whatever_the_magnitudes(self):
        mesh = dist.mesh(("dp", "tp"), (2, 3))

        @ts.jit
        def both(x, w, cotangent):
            y, backward = ts.vjp(lambda x, w: nn.dense(x, w, dtype=ts.f8_e4m3), x, w)
            return y, *backward(cotangent.astype(y.dtype))

        for sizes in (1e4, 1e-7, 1e-9), (1e-12, 3e5, 1e6):
            shapes, layouts = [(3, 20, 70), (70, 33), (3, 20, 33)], ["dp,*,tp", "tp", "dp"]
            arrays = [
                np.asarray(ts.asarray(numbers.normal(0, size, shape), ts.bfloat16))
                for size, shape in zip(sizes, shapes, strict=True)
            ]
            x, w = (rounded(each.astype(float), 4, -5, 8) for each in arrays[:2])
            g = rounded(arrays[2].astype(float), 3, -13, 15)
            given = [dist.shard(*pair, mesh) for pair in zip(arrays, layouts, strict=True)]
            expected = x @ w, g @ w.T, np.tensordot(x, g, ((0, 1), (0, 1)))
            for found, right in zip(both(*given), expected, strict=True):
                np.testing.assert_allclose(np.asarray(found), right, 2**-8, 1e-6 * right.max())

    def test_zeros_and_infinities(self):
        zeros, ones = ts.zeros((2, 3)), ts.ones((3, 1))
        self.assertEqual(nn.dense(zeros, ones, [5], dtype=ts.f8_e4m3).tolist(), [[5], [5]])
        self.assertFalse(ts.any(ts.isfinite(nn.dense(zeros + np.inf, ones, dtype=ts.f8_e4m3))))

    def test_mistakes(self):
        with self.assertRaisesRegex(ValueError, r"\(inputs, outputs\), not \(2, 3\) and \(2, 3\)"):
            nn.dense(ts.ones((2, 3)), ts.ones((2, 3)))
        with self.assertRaisesRegex(TypeError, "dense needs floats"):
            nn.dense([[1]], [[1]])


class Sampling(unittest.TestCase):
    def test_frequencies(self):
        chances = np.array([0.1, 0.4, 0.0, 0.3, 0.2])
        logits = ts.broadcast_to(ts.log(ts.asarray(chances)), (20000, 5))
        for options, weights in (
            ({}, chances),
            ({"temperature": 0.5}, chances**2),
            ({"temperature": 0}, chances == 0.4),
            ({"top_k": 3}, chances * (chances > 0.1)),
            ({"top_k": 9, "top_p": 0.5}, chances * (chances > 0.2)),
            ({"top_k": 2, "top_p": 0.5}, chances == 0.4),
        ):
            drawn = np.asarray(nn.sample(logits, ts.random.default_rng(1), **options))
            found = np.bincount(drawn, minlength=5) / len(drawn)
            np.testing.assert_allclose(found, weights / weights.sum(), 0.06, err_msg=str(options))

    def test_mistakes(self):
        for options in {"temperature": -1}, {"top_k": 0}, {"top_p": 0}, {"top_p": 95}:
            with self.assertRaisesRegex(ValueError, "sample needs"):
                nn.sample([1.0], ts.random.default_rng(1), **options)


if __name__ == "__main__":
    main()
