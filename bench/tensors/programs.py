"""Array programs, each written once as a user of NumPy would write it.

A program is one step of a loop. It takes a namespace and its arrays, and either assigns to them or
returns new values for the first few. So its calls make a dependent chain, and each is written to
stay bounded however long that is. JAX cannot assign, and torch.compile is faster if it need not, so
a program that assigns has a second, functional form for those two.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

Step = Callable[..., Any]


@dataclasses.dataclass
class Program:
    step: Step
    functional: Step
    inputs: Callable[[int], list[Any]]
    sizes: dict[str, int]
    tolerance: float  # of the difference from NumPy's result, relative to its norm
    is_chain: bool = True  # otherwise it returns one array, and leaves its inputs as they are
    view: Callable[[Any], Any] | None = None  # is applied to each input, before any timing


PROGRAMS: dict[str, Program] = {}


def program(
    inputs: Callable[[int], list[Any]],
    large: int,
    tiny: int = 4,
    functional: Step | None = None,
    tolerance: float = 1e-4,
) -> Callable[[Step], Step]:
    def register(step: Step) -> Step:
        sizes = {"large": large, "tiny": tiny}
        PROGRAMS[step.__name__] = Program(step, functional or step, inputs, sizes, tolerance)
        return step

    return register


def uniform(dtype: Any, *shapes: Any, low: float = 0, high: float = 1) -> list[Any]:
    generator = np.random.default_rng(1)
    return [generator.uniform(low, high, shape).astype(dtype) for shape in shapes]


def centered(dtype: Any, *shapes: Any) -> list[Any]:
    return uniform(dtype, *shapes, low=-1)


def interior(xp: Any, shape: tuple[int, ...]) -> Any:
    """Whether each element is off the boundary."""
    inside: Any = True
    for axis, n in enumerate(shape):
        index = xp.arange(n).reshape((n,) + (1,) * (len(shape) - 1 - axis))
        inside = (index > 0) & (index < n - 1) & inside
    return inside


# ---- Stencils and lattices ----


def padded_jacobi(xp: Any, u: Any) -> Any:
    p = xp.pad(u, 1)
    mean = 0.25 * (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:])
    return (xp.where(interior(xp, u.shape), mean, u),)


@program(lambda n: uniform("f8", (n, n)), 2000, functional=padded_jacobi)
def jacobi(xp: Any, u: Any) -> None:
    """A step of Jacobi's method, 2000 x 2000 f64"""
    u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


VELOCITIES = [(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1)]


@program(lambda n: uniform("f4", (9, n, n), low=0.9), 640)
def boltzmann(xp: Any, f: Any) -> Any:
    """Lattice Boltzmann, D2Q9, 640 x 640 f32"""
    density = xp.sum(f, axis=0)
    ux = (f[6] + f[7] + f[8] - f[0] - f[1] - f[2]) / density
    uy = (f[2] + f[5] + f[8] - f[0] - f[3] - f[6]) / density
    rest = 1 - 1.5 * (ux * ux + uy * uy)
    moved = []
    for i, (x, y) in enumerate(VELOCITIES):
        along = 3 * (x * ux + y * uy)
        equilibrium = 4 / 9 / 4 ** (x * x + y * y) * density * (rest + along + 0.5 * along * along)
        moved.append(xp.roll(f[i] + 0.8 * (equilibrium - f[i]), (x, y), axis=(0, 1)))
    return (xp.stack(moved),)


@program(lambda n: uniform("u1", (n, n), high=2), 3000)
def life(xp: Any, cells: Any) -> Any:
    """The game of life on a torus, 3000 x 3000 u8"""
    near = sum(xp.roll(cells, shift, axis=(0, 1)) for shift in VELOCITIES if shift != (0, 0))
    return (xp.astype((near == 3) | ((near == 2) & (cells == 1)), xp.uint8),)


# ---- Particles and clusters ----


@program(lambda n: centered("f8", (n, 3), (n, 3)), 1000)
def gravity(xp: Any, position: Any, velocity: Any) -> Any:
    """All pairs of 1000 bodies, f64"""
    apart = position[None, :, :] - position[:, None, :]
    squared = xp.sum(apart * apart, axis=2) + 0.01
    pull = xp.sum(apart / (squared * xp.sqrt(squared))[:, :, None], axis=1)
    velocity = velocity + 1e-5 * pull
    return position + 1e-3 * velocity, velocity


@program(lambda n: uniform("f4", (16, 8), (n, 8)), 50_000, tiny=16, tolerance=1e-3)
def kmeans(xp: Any, centers: Any, points: Any) -> Any:
    """A step of k-means, 50,000 points in 8 dimensions and 16 centers, f32"""
    distances = xp.sum((points[:, None, :] - centers[None, :, :]) ** 2, axis=2)
    nearest = xp.argmin(distances, axis=1)
    members = xp.astype(nearest[:, None] == xp.arange(16), xp.float32)
    return ((members.T @ points + centers) / (xp.sum(members, axis=0)[:, None] + 1),)


# ---- Statistics and finance ----


@program(lambda n: uniform("f8", (min(n, 64),) * 2, (n, min(n, 64))), 40_000, tiny=8)
def correlation(xp: Any, matrix: Any, samples: Any) -> Any:
    """Standardized and clipped samples, and their correlations, 40,000 x 64 f64"""
    x = samples + matrix[0]
    z = xp.clip((x - xp.mean(x, axis=0)) / xp.std(x, axis=0), -1.5, 1.5)
    return (z.T @ z / samples.shape[0],)


def normal_distribution(xp: Any, d: Any) -> Any:
    k = 1 / (1 + 0.2316419 * xp.abs(d))
    series = 0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821256 + k * 1.3302744)))
    tail = xp.exp(-0.5 * d * d) / math.sqrt(2 * math.pi) * k * series
    return xp.where(d > 0, 1 - tail, tail)


@program(lambda n: uniform("f4", n, n, n, low=0.5, high=2), 2_000_000, tiny=16)
def black_scholes(xp: Any, price: Any, strike: Any, years: Any) -> Any:
    """Black and Scholes's prices of 2M options, f32"""
    spread = 0.3 * xp.sqrt(years)
    d = (xp.log(price / strike) + 0.065 * years) / spread
    discounted = strike * xp.exp(-0.02 * years)
    call = price * normal_distribution(xp, d) - discounted * normal_distribution(xp, d - spread)
    return (0.5 * call + 0.75,)


@program(lambda n: [np.ones((), "f4"), *centered("f4", (n, min(n, 250)))], 16_000)
def paths(xp: Any, value: Any, noise: Any) -> Any:
    """An Asian option with a barrier, on 16,000 paths of 250 steps, f32"""
    prices = xp.exp(xp.cumsum(1e-4 * value + 0.02 * noise, axis=1))
    payoff = xp.clip(xp.mean(prices, axis=1) - 0.95, 0, None)
    return (xp.mean(xp.where(xp.max(prices, axis=1) < 1.4, payoff, 0)),)


# ---- Transforms, sorting and transposes ----


@program(lambda n: uniform("f8", (n, n), (n, n // 2 + 1)), 1024)
def spectral(xp: Any, u: Any, waves: Any) -> Any:
    """A spectral step of the Allen-Cahn equation, 1024 x 1024 f64"""
    return (xp.fft.irfft2(xp.fft.rfft2(u + 0.1 * (u - u * u * u)) / (1 + 0.1 * waves)),)


@program(lambda n: uniform("f4", n, n), 1 << 20, tiny=16)
def sort(xp: Any, x: Any, y: Any) -> Any:
    """Sorting 1M f32"""
    return (xp.sort(0.01 * x + y),)


@program(lambda n: uniform("f4", (n, n), (n, n)), 2000)
def transpose(xp: Any, a: Any, b: Any) -> Any:
    """A transpose plus a matrix, 2000 x 2000 f32"""
    return (0.5 * a.T + b,)


# ---- Small networks ----


@program(lambda n: uniform("f4", (4 * n, n), (4 * n, n), n), 1024)
def softmax(xp: Any, x: Any, y: Any, gain: Any) -> Any:
    """A layer norm and a softmax, 4096 x 1024 f32"""
    z = x + y
    z = z - xp.mean(z, axis=1, keepdims=True)
    z = gain * z / xp.sqrt(xp.mean(z * z, axis=1, keepdims=True) + 1e-5)
    powers = xp.exp(z - xp.max(z, axis=1, keepdims=True))
    return (powers / xp.sum(powers, axis=1, keepdims=True),)


@program(lambda n: centered("f4", (n, 2 * n), 2 * n, (2 * n, n), (n // 2, n), (n // 2, n)), 512)
def perceptron(xp: Any, up: Any, bias: Any, down: Any, x: Any, target: Any) -> Any:
    """A training step of two layers, 256 x 512 x 1024 x 512 f32"""
    hidden = xp.tanh(x @ up / 16 + bias)
    error = hidden @ down / 16 - target
    back = error @ down.T * (1 - hidden * hidden)
    return (
        up - 1e-4 * (x.T @ back),
        bias - 1e-4 * xp.sum(back, axis=0),
        down - 1e-4 * (hidden.T @ error),
    )
