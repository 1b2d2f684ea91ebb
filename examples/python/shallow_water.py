"""The shallow-water equations on a periodic, staggered grid. Only halos travel between ranks."""

import numpy as np

import tessera as ts
from tessera import dist

SIZE, STEPS, GRAVITY, DT = 120, 100, 9.81, 0.05


def step(xp, h, u, v):
    """`u` and `v` are the velocities on each cell's far sides. The spacing is 1."""
    u -= DT * GRAVITY * (xp.roll(h, -1, axis=0) - h)
    v -= DT * GRAVITY * (xp.roll(h, -1, axis=1) - h)
    east = u * 0.5 * (h + xp.roll(h, -1, axis=0))
    north = v * 0.5 * (h + xp.roll(h, -1, axis=1))
    h -= DT * (east - xp.roll(east, 1, axis=0) + north - xp.roll(north, 1, axis=1))


def start(xp):
    x = xp.linspace(-4, 4, SIZE)
    h = 1 + 0.1 * xp.exp(-(x[:, None] ** 2) - x**2)
    return h, xp.zeros_like(h), xp.zeros_like(h)


mesh = dist.mesh(("x", "y"), (2, 2))
fields = [dist.shard(field, "x,y", mesh) for field in start(ts)]
water = float(fields[0].sum())

compiled = ts.jit(lambda h, u, v: step(ts, h, u, v))
for _ in range(STEPS):
    compiled(*fields)
assert abs(float(fields[0].sum()) - water) < 1e-9 * water

expected = start(np)
for _ in range(STEPS):
    step(np, *expected)
np.testing.assert_allclose(np.asarray(fields[0]), expected[0], rtol=1e-10)
ts.print("shallow_water is right")
