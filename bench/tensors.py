"""Times array programs beside NumPy, eagerly and under jit, and compares their results.

Each program is a function of a namespace and of arrays, and updates its first array, so its calls
make a dependent chain. A figure is the best of several rounds, in which the sides take turns, and
each round ends by reading an element.
"""

import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import tessera as ts

Program = Callable[..., None]


def jacobi(xp: Any, u: Any) -> None:
    u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def elementwise(xp: Any, x: Any, y: Any) -> None:
    x[...] = xp.tanh(xp.log(1 + x * x) + xp.sqrt(y)) * xp.exp(-y)


def softmax(xp: Any, x: Any, y: Any) -> None:
    z = x + y
    powers = xp.exp(z - z.max(axis=1, keepdims=True))
    x[...] = powers / powers.sum(axis=1, keepdims=True)


def gravity(xp: Any, x: Any) -> None:
    apart = x[:, :, None] - x[:, None, :]
    x -= 1e-6 * (apart / ((apart * apart).sum(axis=0) + 1) ** 1.5).sum(axis=2)


def layer(xp: Any, x: Any, w: Any) -> None:
    x[...] = xp.tanh(x @ w / 1024)


def sort(xp: Any, x: Any, y: Any) -> None:
    x[...] = xp.sort(0.01 * x + y)


def transform(xp: Any, x: Any) -> None:
    x[...] = xp.fft.irfftn(xp.fft.rfftn(x))


def tiny(xp: Any, x: Any, y: Any) -> None:
    x += y * 0.5


CASES: list[tuple[str, Program, int, type, list[tuple[int, ...]]]] = [
    ("A Jacobi step, 2000 x 2000 f64", jacobi, 8, np.float64, [(2000, 2000)]),
    ("Eight elementwise functions, 4M f32", elementwise, 4, np.float32, [(1 << 22,)] * 2),
    ("Softmax, 4096 x 1024 f32", softmax, 4, np.float32, [(4096, 1024)] * 2),
    ("All pairs of 1000 bodies, f64", gravity, 4, np.float64, [(3, 1000)]),
    ("A layer, 256 x 1024 x 1024 f32", layer, 8, np.float32, [(256, 1024), (1024, 1024)]),
    ("Sorting 1M f32", sort, 2, np.float32, [(1 << 20,)] * 2),
    ("A transform and its inverse, 512 x 512 f64", transform, 4, np.float64, [(512, 512)]),
    ("x += y * 0.5 on 16 f64", tiny, 5000, np.float64, [(16,)] * 2),
]


def seconds_of(program: Program, arrays: list[Any], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        program(*arrays)
    float(arrays[0][(0,) * arrays[0].ndim])
    return (time.perf_counter() - start) / calls


def main() -> None:
    print(f"{'':44} {'NumPy, us':>10} {'eager':>7} {'jit':>7}")
    for title, program, calls, dtype, shapes in CASES:
        arrays: list[Any] = [
            np.random.default_rng(1).random(shape).astype(dtype) for shape in shapes
        ]
        eager = functools.partial(program, ts)
        programs: list[Program] = [functools.partial(program, np), eager, ts.jit(eager)]
        inputs: list[list[Any]] = [arrays, *([ts.asarray(x) for x in arrays] for _ in range(2))]
        sides = list(zip(programs, inputs, strict=True))
        rounds = [[seconds_of(run, given, calls) for run, given in sides] for _ in range(6)]
        for ours in inputs[1:]:
            np.testing.assert_allclose(np.asarray(ours[0]), arrays[0], rtol=1e-3, atol=1e-9)
        peer, *others = np.min(rounds, axis=0)
        print(f"{title:44} {peer * 1e6:10.2f}", *(f"{peer / each:6.2f}x" for each in others))


if __name__ == "__main__":
    main()
