"""More array programs, of the form that programs.py describes.

These were written after the compiler had been tuned on those, to show how far the tuning carries.
"""

import math
from typing import Any

import numpy as np
from programs import centered, interior, program, uniform

# ---- Stencils and lattices ----


def padded_heat(xp: Any, u: Any) -> Any:
    p = xp.pad(u, 1)
    return (xp.where(interior(xp, u.shape), u + 0.1 * laplacian_3d(p), u),)


def laplacian_3d(u: Any) -> Any:
    return (
        u[:-2, 1:-1, 1:-1]
        + u[2:, 1:-1, 1:-1]
        + u[1:-1, :-2, 1:-1]
        + u[1:-1, 2:, 1:-1]
        + u[1:-1, 1:-1, :-2]
        + u[1:-1, 1:-1, 2:]
        - 6 * u[1:-1, 1:-1, 1:-1]
    )


@program(lambda n: uniform("f4", (n, n, n)), 160, functional=padded_heat)
def heat(xp: Any, u: Any) -> None:
    """The heat equation, 160 x 160 x 160 f32"""
    u[1:-1, 1:-1, 1:-1] += 0.1 * laplacian_3d(u)


def neighbors(xp: Any, x: Any) -> Any:
    return sum(xp.roll(x, shift, axis=axis) for shift in (1, -1) for axis in (0, 1))


@program(lambda n: uniform("f4", (n, n), (n, n), high=0.5), 1200)
def gray_scott(xp: Any, u: Any, v: Any) -> Any:
    """Gray and Scott's reaction and diffusion on a torus, 1200 x 1200 f32"""
    reaction = u * v * v
    return (
        u + 0.16 * (neighbors(xp, u) - 4 * u) - reaction + 0.035 * (1 - u),
        v + 0.08 * (neighbors(xp, v) - 4 * v) + reaction - 0.095 * v,
    )


@program(lambda n: [np.sign(centered("f4", (n, n))[0]), uniform("f4", (n, n), (n, n))[1]], 1200)
def ising(xp: Any, spins: Any, noise: Any) -> Any:
    """A Metropolis sweep of the Ising model, in two colors, 1200 x 1200 f32"""
    index = xp.arange(spins.shape[0])
    for color in (0, 1):
        accepts = noise < xp.exp(-0.8 * spins * neighbors(xp, spins))
        spins = xp.where(accepts & ((index[:, None] + index) % 2 == color), -spins, spins)
    return (spins,)


@program(lambda n: uniform("f4", (n, n), (5, 5)), 1500, tiny=8)
def filters(xp: Any, image: Any, weights: Any) -> Any:
    """A 5 x 5 filter with a threshold, 1500 x 1500 f32"""
    n, padded = image.shape[0], xp.pad(image, 2)
    blurred = sum(weights[i, j] * padded[i : i + n, j : j + n] for i in range(5) for j in range(5))
    return (xp.clip(blurred / xp.sum(weights), 0.1, 0.9),)


# ---- Particles and clusters ----


@program(lambda n: uniform("f4", (n, 2), high=40), 1500)
def molecules(xp: Any, position: Any) -> Any:
    """Soft Lennard-Jones forces in a periodic box, all pairs of 1500, f32"""
    apart = position[:, None, :] - position[None, :, :]
    apart = apart - 40 * xp.round(apart / 40)
    squared = xp.sum(apart**2, axis=2) + 1
    sixth = 1 / squared**3
    strength = xp.where(squared < 9, (2 * sixth - 1) * sixth / squared, 0)
    return (position + 0.01 * xp.sum(strength[:, :, None] * apart, axis=1),)


@program(lambda n: uniform("f8", (8, 4), (8, 4), (n, 4), low=0.1), 60_000, tiny=16)
def mixture(xp: Any, means: Any, variances: Any, points: Any) -> Any:
    """A step of EM for 8 Gaussians, 60,000 points in 4 dimensions, f64"""
    apart = points[:, None, :] - means
    logs = -0.5 * xp.sum(apart**2 / variances + xp.log(variances), axis=2)
    shares = xp.exp(logs - xp.max(logs, axis=1, keepdims=True))
    shares = shares / xp.sum(shares, axis=1, keepdims=True)
    totals = xp.sum(shares, axis=0)[:, None] + 1e-9
    means = shares.T @ points / totals
    return means, shares.T @ points**2 / totals - means**2 + 0.01


# ---- Statistics and finance ----


@program(lambda n: centered("f8", min(n, 50), (n, min(n, 50)), n), 50_000, tiny=8)
def logistic(xp: Any, weights: Any, samples: Any, labels: Any) -> Any:
    """A step of logistic regression, 50,000 x 50 f64"""
    error = 1 / (1 + xp.exp(-(samples @ weights))) - xp.astype(labels > 0, xp.float64)
    return (weights - 0.1 * (samples.T @ error) / samples.shape[0],)


@program(lambda n: centered("f4", (n, 1), (n, min(n, 500))), 4000, tiny=8)
def value_at_risk(xp: Any, risk: Any, returns: Any) -> Any:
    """The mean of each row's worst tenth, 4000 x 500 f32"""
    ordered = xp.sort(returns * (1 + 0.1 * risk), axis=1)
    return (xp.mean(ordered[:, : returns.shape[1] // 10 + 1], axis=1, keepdims=True),)


@program(lambda n: uniform("f8", n, n), 1_000_000, tiny=64)
def moving_average(xp: Any, prices: Any, noise: Any) -> Any:
    """Bands from a moving mean and variance over 20 of 1M prices, f64"""
    sums, squares = xp.cumsum(prices - 0.5, axis=0), xp.cumsum((prices - 0.5) ** 2, axis=0)
    mean = (sums[20:] - sums[:-20]) / 20
    spread = xp.sqrt(xp.abs((squares[20:] - squares[:-20]) / 20 - mean**2))
    return (xp.concatenate([prices[:20], noise[20:] + 0.1 * (mean + spread)]),)


@program(lambda n: [*uniform("f4", n, (n, 8)), *uniform("i8", (n, 8), high=n)], 250_000, tiny=16)
def pagerank(xp: Any, rank: Any, weights: Any, sources: Any) -> Any:
    """A sparse product by gathering, 250,000 rows of 8, f32"""
    rank = 0.15 + 0.85 * xp.sum(weights * rank[sources], axis=1)
    return (rank / xp.mean(rank),)


# ---- Transforms and transposes ----


@program(lambda n: uniform("f4", (n // 2, n), n // 2 + 1), 2000)
def equalizer(xp: Any, signals: Any, gains: Any) -> Any:
    """Filtering 1000 signals of 2000 samples by FFT, f32"""
    filtered = xp.fft.irfft(xp.fft.rfft(signals) * gains)
    return (filtered / xp.max(xp.abs(filtered), axis=1, keepdims=True),)


@program(lambda n: uniform("f8", (n, n)), 1200)
def sinkhorn(xp: Any, a: Any) -> Any:
    """Normalizing rows and columns, and symmetrizing, 1200 x 1200 f64"""
    a = a / xp.sum(a, axis=1, keepdims=True)
    a = a / xp.sum(a, axis=0, keepdims=True)
    return (0.75 * a + 0.25 * a.T,)


# ---- Small networks ----


@program(lambda n: centered("f4", *[(8, n, min(n, 64))] * 3), 384)
def attention(xp: Any, queries: Any, keys: Any, values: Any) -> Any:
    """Causal attention written out, 8 heads of 384 x 64, f32"""
    index = xp.arange(queries.shape[1])
    scores = queries @ xp.swapaxes(keys, 1, 2) / math.sqrt(queries.shape[2])
    scores = xp.where(index[:, None] >= index, scores, -1e9)
    powers = xp.exp(scores - xp.max(scores, axis=2, keepdims=True))
    return (powers / xp.sum(powers, axis=2, keepdims=True) @ values,)
