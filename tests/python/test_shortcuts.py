"""Calls on small tensors that are repeated, which from the fifth time on build no expressions.

Each case is a function of a namespace and of a `Maker`, whose tensors have the same types, shapes
and strides in each round, and other values.
"""

import itertools
import threading
import unittest
import warnings

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from support import main

import tessera as ts

ROUNDS = 10  # enough for a shortcut that is made for each value of a number
TYPES = "bool", "int8", "uint16", "int32", "int64", "float16", "float32", "float64", "complex64"


class Maker:
    def __init__(self, xp, layout, round):
        self.xp, self.round = xp, round
        self.layout, self.values = np.random.default_rng(layout), np.random.default_rng(round)

    def __call__(self, *shape, dtype="float64"):
        """A view with random strides. Its values are small integers, so all sums are exact."""
        order = self.layout.permutation(len(shape))
        steps = [int(self.layout.choice([1, 1, 1, -1, 2])) for _ in shape]
        values = self.values.integers(0, 4, [shape[d] * abs(steps[d]) for d in order])
        base = self.xp.asarray(np.asarray(values).astype(dtype))
        view = base.transpose(*map(int, np.argsort(order))) if shape else base
        return view[(*(slice(None, None, step) for step in steps), ...)]


def assigned(x, index, value):
    x[index] = value
    return x


def shifted(xp, make):
    x = make(6, 40)
    x[1:] = x[:-1]
    x[:, ::-1] += x
    x[make.round % 6] *= make.round
    x[2, make.round] = x[3, 4]
    return x


def reductions(xp, make):
    x = make(3, 1, 37, 2)
    sets = [axes for n in range(5) for axes in itertools.combinations(range(4), n)]
    return [fold(x, axes) for axes in sets for fold in (xp.sum, xp.max)]


def products(xp, make):
    sizes = (1, 40, 1), (5, 3, 13), (9, 30, 2), (4, 1, 8), (1, 7, 21)
    types = "float32", "int32", "float16"
    return [make(2, m, k, dtype=t) @ make(k, n, dtype=t) for m, k, n in sizes for t in types]


CASES = [
    lambda xp, make: [make(3, 5, dtype=a) + make(5, dtype=b) for a in TYPES for b in TYPES[1:4]],
    lambda xp, make: [make(7, dtype=a).astype(b) for a in TYPES[:-1] for b in TYPES],
    lambda xp, make: (make(4, 70) * make(70), make(4, 70) - make(4, 1), make(2, 3, 40) + 1),
    lambda xp, make: (xp.ones(1100) * make.round + 2, xp.where(make(1300) > 1, make(), 0.5)),
    lambda xp, make: (make(5) * (make.round + 0.5), make(5, dtype="int8") + make.round % 2),
    lambda xp, make: (make(5) ** 2, make(5) ** make.round, make(5, dtype="int8") < 300),
    lambda xp, make: (make(5) * (make.round % 2 == 0), make(5) * (1j * make.round)),
    lambda xp, make: (make(3, 4).T, make(3, 4).reshape(2, 6), make(4, 3).ravel(), make(3, 2).T.T),
    lambda xp, make: (make(6, 6)[make.round % 6].reshape(2, 3) + 1, xp.flip(make(4, 3), 0)[1, 2]),
    lambda xp, make: (make(3, 4, 5).cumsum(1), make(600).cumsum(), make(1500).sum()),
    lambda xp, make: (make(9, 4).argmax(0), make(9, 4).var(1), xp.sort(make(3, 9))),
    lambda xp, make: xp.einsum("bij,bjk->kbi", make(2, 3, 4), make(2, 4, 5)),
    lambda xp, make: (xp.concatenate([make(2, 3), make(4, 3)]), xp.roll(make(4, 5), 1, 1)),
    lambda xp, make: (make(4, 9)[make(6, dtype="int8")], make(4, 4)[:, make(2, 3, dtype="int64")]),
    lambda xp, make: make(4, 4)[make(5, 1, dtype="int64"), -make(3, dtype="int32")],
    lambda xp, make: assigned(make(4, 9), make(6, dtype="int64"), make(6, 9)),
    lambda xp, make: (assigned(x := make(4, 9), x > 1, make.round), x[x > 0], xp.nonzero(x)[1]),
    lambda xp, make: assigned(make(4, 9, dtype="int32"), np.s_[1:, ::2], make.round % 2 + 0.5),
    lambda xp, make: (make(3, 4).copy(), xp.zeros((2, 3), "int8"), make(3) * np.float32(2)),
    lambda xp, make: xp.fft.fft(make(3, 8)),
    shifted,
    reductions,
    products,
]


class Repeated(unittest.TestCase):
    def test_results_are_numpys_and_have_the_same_bits_each_time(self):
        for (number, case), layout in itertools.product(enumerate(CASES), range(3)):
            first = None
            for round in [*range(ROUNDS), 0]:
                with warnings.catch_warnings(action="ignore"):
                    wanted = case(np, Maker(np, layout, round))
                results = case(ts, Maker(ts, layout, round))
                if isinstance(results, ts.Tensor):
                    results, wanted = [results], [wanted]
                results = [np.asarray(result) for result in results]
                for result, array in zip(results, wanted, strict=True):
                    self.assertEqual((result.dtype, result.shape), (array.dtype, array.shape))
                    assert_allclose(result * 1.0, array * 1.0, 1e-12, 1e-12, err_msg=str(number))
                first = first or results
            for result, earlier in zip(results, first, strict=True):
                self.assertEqual(result.tobytes(), earlier.tobytes(), number)

    def test_mistakes_that_depend_on_values_are_still_found(self):
        x, small = ts.arange(4), ts.zeros(4, ts.int8)
        for error, action, good, bad in [
            (IndexError, lambda i: x[ts.asarray([0, i])], 1, 4),
            (IndexError, lambda i: assigned(x, ts.asarray([0, i]), 0 * i + 7 * (i > 3)), 0, 4),
            (IndexError, lambda i: assigned(x, i, 0), 0, 4),
            (OverflowError, lambda n: small + n, 1, 300),
            (OverflowError, lambda n: assigned(small, 0, n), 0, 300),
            (ValueError, lambda n: x ** ts.asarray([n] * 4), 2, -1),
            (ValueError, lambda n: x**n, 4, -1),
            (ValueError, lambda v: assigned(small, 0, v), 0.0, float("nan")),
            (ValueError, lambda n: ts.random.randint(0, ts.asarray(n), 3), 5, -5),
            (np.linalg.LinAlgError, lambda v: ts.linalg.cholesky(ts.eye(2) * v), 1.0, -1.0),
        ]:
            for _ in range(ROUNDS):
                action(good)
            with self.assertRaisesRegex(error, f"py:{action.__code__.co_firstlineno}|py:3"):
                action(bad)
        assert_array_equal(np.asarray(x), range(4))

    def test_an_assignment_reaches_only_its_own_tensor(self):
        x, kept = ts.zeros(4), []
        for _ in range(ROUNDS):
            kept += [x.copy(), ts.astype(x, x.dtype), ts.zeros((5000, 4)) + x]
            x += 1
            x[0] = x[1]
        for number, tensor in enumerate(kept):
            assert_array_equal(np.asarray(tensor), number // 3)
        with self.assertRaisesRegex(ValueError, "read-only"):
            ts.broadcast_to(x, (1, 2, 4))[0, 0] += 1

    def test_gradients_and_traces_see_operations_that_have_shortcuts(self):
        x = ts.asarray([1.0, 2.0])
        cube = lambda v: ts.sum(v * v * v[::-1][::-1]) + v[0]  # noqa: E731
        for _ in range(ROUNDS):
            cube(x)
        assert_array_equal(np.asarray(ts.grad(cube)(x)), [4, 12])
        captures = ts.jit(lambda: cube(x))
        self.assertEqual(float(captures()), 10)
        x += 1
        self.assertEqual(float(captures()), 37)

    def test_jit_calls(self):
        total = ts.zeros(3)

        @ts.jit
        def step(x, y, rate):
            total[...] += x * rate
            x[...], y[...] = y + 0, x + 1
            return x[0], y

        x, y, wanted = ts.zeros(3), ts.ones((2, 3))[1], 0
        for round in range(ROUNDS):
            wanted += float(x[0]) * round
            first, copy = step(x, y, float(round))
            copy += 1
            self.assertEqual([float(v) for v in (first, y[2], total[1])],
                             [round // 2 + 1, (round + 1) // 2 + 1, wanted])  # fmt: skip
        step(total, y, 1.0)
        self.assertEqual(float(y[0]), 2 * wanted + 1)

    def test_threads_mix_small_calls_with_those_that_block(self):
        def count(size, results):
            x = ts.zeros(size)
            for _ in range(300):
                x[1:] += 1
                float(x[1])
            results[size] = float(x[-1])

        results = {}
        threads = [threading.Thread(target=count, args=(n, results)) for n in (3, 4, 5000)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        self.assertEqual(results, {3: 300, 4: 300, 5000: 300})


if __name__ == "__main__":
    main()
