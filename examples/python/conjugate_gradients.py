"""Solves Poisson's equation by conjugate gradients, with no matrix and no stated layout."""

import tessera as ts

SIZE, TOLERANCE = 200, 1e-8


def laplacian(u):
    """The negative of it, with zeros beyond the edges."""
    p = ts.pad(u, 1)
    return 4 * u - p[:-2, 1:-1] - p[2:, 1:-1] - p[1:-1, :-2] - p[1:-1, 2:]


@ts.jit
def iterate(x, r, p):
    """Updates the solution, residual and direction, and returns the residual's squared length."""
    q = laplacian(p)
    before = ts.sum(r * r)
    step = before / ts.sum(p * q)
    x += step * p
    r -= step * q
    after = ts.sum(r * r)
    p[...] = r + after / before * p
    return after


b = ts.random.default_rng(1).standard_normal((SIZE, SIZE))
x, r, p = ts.zeros_like(b), b.copy(), b.copy()
goal = TOLERANCE**2 * float(ts.sum(b * b))
iterations = 1
while iterate(x, r, p) > goal:
    iterations += 1

assert ts.max(abs(laplacian(x) - b)) < 100 * TOLERANCE and iterations < 5 * SIZE
ts.print("conjugate_gradients is right")
