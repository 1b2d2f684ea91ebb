"""nn, optim and random, against their definitions in NumPy."""

import math
import unittest

import numpy as np
from support import main

import tessera as ts
from tessera import dist, nn

numbers = np.random.default_rng(11)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def norm(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)


def attention(q, k, v, visible=True):
    k, v = (np.repeat(each, q.shape[2] // each.shape[2], axis=2) for each in (k, v))
    scores = np.einsum("bqhd,bkhd->bhqk", q, k) / math.sqrt(q.shape[3])
    return np.einsum("bhqk,bkhd->bqhd", softmax(np.where(visible, scores, -np.inf)), v)


def rotary(x, first, u, v):
    angles = (first + np.arange(x.shape[1]))[:, None, None] * 1e4 ** (-np.arange(2) / 2)
    turned, result = (x[..., u] + 1j * x[..., v]) * np.exp(1j * angles), np.empty_like(x)
    result[..., u], result[..., v] = turned.real, turned.imag
    return result


def cross_entropy(logits, targets):
    losses = -np.log(np.take_along_axis(softmax(logits), targets[..., None] % 4, -1))[..., 0]
    return losses[targets != -100].mean()


QUERIES, KEYS = (2, 3, 4, 4), (2, 5, 2, 4)
MASK = numbers.random((2, 1, 3, 5)) > 0.3
MASK[..., 0] = True
TARGETS = np.array([[0, 3, -100], [2, 2, 1]])
ERF = np.vectorize(math.erf)

# Ours, NumPy's, and the shapes of the arguments.
LAYERS = [
    (nn.relu, lambda x: np.maximum(x, 0), (3, 4)),
    (nn.sigmoid, lambda x: 1 / (1 + np.exp(-x)), (3, 4)),
    (nn.silu, lambda x: x / (1 + np.exp(-x)), (3, 4)),
    (nn.gelu, lambda x: x * (1 + ERF(x / math.sqrt(2))) / 2, (3, 4)),
    (
        lambda x: nn.gelu(x, "tanh"),
        lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
        (3, 4),
    ),
    (nn.softmax, softmax, (3, 4)),
    (lambda x: nn.log_softmax(x, 0), lambda x: np.log(softmax(x.T).T), (3, 4)),
    (nn.logsumexp, lambda x: np.log(np.exp(x).sum()), (3, 4)),
    (nn.layer_norm, lambda x, w, b: norm(x - x.mean(-1)[:, None]) * w + b, (3, 4), (4,), (4,)),
    (nn.rms_norm, lambda x, w: norm(x) * w, (3, 4), (4,)),
    (lambda x: nn.embedding(x, TARGETS % 3), lambda x: x[TARGETS % 3], (3, 4)),
    (lambda x: nn.rotary(x, 3), lambda x: rotary(x, 3, [0, 1], [2, 3]), KEYS),
    (lambda x: nn.rotary(x, interleaved=True), lambda x: rotary(x, 0, [0, 2], [1, 3]), KEYS),
    (nn.attention, attention, KEYS, KEYS, (2, 5, 2, 3)),
    (
        lambda q, k, v: nn.attention(q, k, v, causal=True, mask=MASK.tolist()),
        lambda q, k, v: attention(q, k, v, MASK & np.tri(3, 5, 2, bool)),
        *(QUERIES, KEYS, KEYS),
    ),
    (lambda x: nn.cross_entropy(x, TARGETS), lambda x: cross_entropy(x, TARGETS), (2, 3, 4)),
]


class Layers(unittest.TestCase):
    def check(self, ours, theirs, shapes):
        arrays = [numbers.standard_normal(shape) for shape in shapes]
        tensors = [ts.asarray(each) for each in arrays]
        expected = theirs(*arrays)
        np.testing.assert_allclose(np.asarray(ours(*tensors)), expected, atol=1e-12)
        narrow = ours(*(each.astype(ts.bf16) for each in tensors))
        np.testing.assert_allclose(np.asarray(narrow), expected, atol=0.05, rtol=0.02)

        weights = numbers.standard_normal(np.shape(expected))
        gradients = ts.grad(lambda xs: ts.sum(ours(*xs) * weights))(tensors)
        for number, gradient in enumerate(gradients):
            step = 1e-6 * numbers.standard_normal(gradient.shape)
            up, down = (
                theirs(*(x + sign * step if i == number else x for i, x in enumerate(arrays)))
                for sign in (1, -1)
            )
            slope = np.sum((up - down) * weights) / 2
            self.assertAlmostEqual(float(ts.sum(gradient * step)) * 1e6, slope * 1e6, places=6)

    def test_values_and_gradients(self):
        for number, (ours, theirs, *shapes) in enumerate(LAYERS):
            with self.subTest(number):
                self.check(ours, theirs, shapes)

    def test_extreme_inputs_give_no_nan(self):
        x = ts.asarray([-1e4, 0.0, 1e4], ts.float32)
        for layer in nn.sigmoid, nn.silu, nn.gelu, nn.softmax, nn.log_softmax:
            gradient = ts.grad(lambda x, layer=layer: layer(x)[1:].sum())(x)
            self.assertTrue(ts.all(ts.isfinite(layer(x)) & ts.isfinite(gradient)))
        self.assertEqual(float(ts.grad(nn.sigmoid)(x[1])), 0.25)
        hidden = nn.attention(*[ts.ones(KEYS)] * 3, mask=False)
        self.assertTrue(ts.all(hidden == 0))

    def test_a_target_out_of_range_is_a_mistake(self):
        for target in 4, -1:
            with self.assertRaisesRegex(IndexError, "out of range .* length 4"):
                nn.cross_entropy(ts.zeros((1, 4)), [target])

    def test_dropout_of_everything_and_other_mistakes(self):
        x, generator = ts.ones((1, 2, 1, 2)), ts.random.default_rng(0)
        dropped = ts.grad(lambda x, rate: nn.dropout(x, rate, generator).sum())
        for function in dropped, ts.jit(dropped):
            self.assertFalse(function(x, 1.0).any())
        cache = nn.KVCache(2, 8, 1, 2)
        for kind, part, call in [
            (ValueError, "from 0 to 1", lambda: nn.dropout(x, 10, generator)),
            (TypeError, "bools .* not i64", lambda: nn.attention(x, x, x, mask=[1, 0])),
            (ValueError, "cannot take keys", lambda: nn.attention(x, x, x, cache=cache)),
            (TypeError, "needs tensors", lambda: ts.optim.SGD([x, np.ones(2)])),
            (ValueError, "betas", lambda: ts.optim.AdamW(x, betas=(0.9, 999))),
        ]:
            with self.subTest(part), self.assertRaisesRegex(kind, part):
                call()
        self.assertEqual(int(cache.length), 0)

    def test_a_cache_gives_what_the_whole_sequence_does(self):
        q, k, v = (numbers.standard_normal((2, 5, heads, 4)) for heads in (4, 2, 2))
        cache = nn.KVCache(2, 6, 2, 4, ts.float64)
        traces = []

        @ts.jit
        def step(q, k, v):
            traces.append(q.shape)
            return nn.attention(q, k, v, causal=True, cache=cache)

        parts = [step(q[:, a:b], k[:, a:b], v[:, a:b]) for a, b in ((0, 3), (3, 4), (4, 5))]
        expected = attention(q, k, v, np.tri(5, dtype=bool))
        np.testing.assert_allclose(np.asarray(ts.concat(parts, 1)), expected, atol=1e-12)
        self.assertEqual((len(traces), int(cache.length)), (2, 5))


class Optimizers(unittest.TestCase):
    def descend(self, make, is_traced):
        w = ts.asarray([1.0, -2.0])
        optimizer = make({"w": w})
        step = lambda: optimizer.update({"w": w**3})  # noqa: E731
        step = ts.jit(step) if is_traced else step
        for rate in 0.1, 0.05, 0.02:
            optimizer.lr = rate
            step()
        return np.asarray(w)

    def test_they_follow_their_formulas_with_and_without_jit(self):
        sgd, adam = np.array([[1.0, -2.0]] * 2)
        velocity = mean = square = 0
        for count, rate in enumerate((0.1, 0.05, 0.02), 1):
            gradient = sgd**3 + 0.1 * sgd
            velocity = 0.9 * velocity + gradient
            sgd = sgd - rate * (gradient + 0.9 * velocity)
            mean, square = 0.9 * mean + 0.1 * adam**3, 0.999 * square + 0.001 * adam**6
            change = mean / (1 - 0.9**count) / (np.sqrt(square / (1 - 0.999**count)) + 1e-8)
            adam = adam * (1 - rate * 0.01) - rate * change
        nesterov = lambda p: ts.optim.SGD(p, momentum=0.9, weight_decay=0.1, nesterov=True)  # noqa: E731
        for is_traced in False, True:
            np.testing.assert_allclose(self.descend(nesterov, is_traced), sgd, 1e-12)
            np.testing.assert_allclose(self.descend(ts.optim.AdamW, is_traced), adam, 1e-12)

    def test_gradients_of_another_structure_change_nothing(self):
        w = ts.ones(2)
        optimizer = ts.optim.SGD([w, w.copy()])
        for wrong in {"w": w}, [w, w[:1]]:
            with self.assertRaises(ValueError):
                optimizer.update(wrong)
        self.assertEqual((w.tolist(), int(optimizer.state["step"])), ([1, 1], 0))


class Random(unittest.TestCase):
    def test_the_bits_are_threefrys(self):
        """These are the vectors that its authors publish, with the first word in the low half."""
        for key, counter, expected in [
            (0, 0, 0x99BA4EFE_6B200159),
            (2**64 - 1, 2**64 - 1, 0xBB002BE7_1CB996FC),
            (0x03707344_13198A2E, 0x85A308D3_243F6A88, 0x483DF7A0_C4923A9C),
        ]:
            generator = ts.random.default_rng(key)
            generator.counter[...] = counter
            self.assertEqual(int(generator.integers(2**64, dtype=ts.uint64)), expected)

    def test_values_depend_on_neither_layout_nor_jit(self):
        mesh = dist.mesh(("a", "b"), (3, 2))
        plain, traced = ts.random.default_rng(5), ts.random.default_rng(5)
        draw = ts.jit(lambda: dist.shard(traced.random((7, 5)), "b,a", mesh))
        expected = np.asarray(plain.random((2, 7, 5)))
        np.testing.assert_array_equal([np.asarray(draw()), np.asarray(draw())], expected)

    def test_mistakes(self):
        generator = ts.random.default_rng(0)
        for part, call in [
            ("not negative", lambda: generator.choice(3, p=[-1, 1, 1])),
            ("finite", lambda: generator.choice(2, p=[np.nan, 1])),
            ("2 or more must be positive", lambda: generator.choice(3, 2, False, [1, 0, 0])),
            ("scale", lambda: generator.normal(0, -1)),
            ("do not broadcast", lambda: generator.uniform([0, 1], [1, 2], ())),
        ]:
            with self.subTest(part), self.assertRaisesRegex(ValueError, part):
                call()
        self.assertEqual(ts.floor(generator.uniform([0, 1], [1, 2])).tolist(), [0, 1])

    def test_distributions(self):
        generator = ts.random.default_rng(6)
        for values, mean, variance in [
            (generator.uniform(1, 3, 4000, ts.bf16), 2, 1 / 3),
            (generator.normal(1, 2, 4000), 1, 4),
            (generator.standard_normal(4000, ts.float32), 0, 1),
            (generator.exponential(2, 4000), 2, 4),
            (generator.integers(-2, 3, 4000, ts.int8), 0, 2),
            (generator.choice([0, 4], 4000, p=[0.75, 0.25]), 1, 3),
        ]:
            values = np.asarray(values, np.float64)
            self.assertLess(abs(values.mean() - mean), 4 * math.sqrt(variance / 4000))
            self.assertLess(abs(values.var() / variance - 1), 0.15)
        chosen = generator.choice(50, 50, replace=False).tolist()
        self.assertEqual(sorted(chosen), list(range(50)))
        self.assertNotEqual(chosen, sorted(chosen))
        with self.assertRaisesRegex(ValueError, "no integer"):
            generator.integers(3, 3)


if __name__ == "__main__":
    main()
