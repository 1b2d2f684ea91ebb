"""Two-dimensional Navier-Stokes flow in a periodic box, by the pseudo-spectral method."""

import tessera as ts
from tessera import dist, fft

SIZE, STEPS, DT, VISCOSITY = 96, 50, 0.01, 0.05

kx = fft.fftfreq(SIZE, d=1 / SIZE)[:, None]
ky = fft.rfftfreq(SIZE, d=1 / SIZE)
k2 = kx**2 + ky**2
resolved = (abs(kx) < SIZE / 3) & (ky < SIZE / 3)


def advection(w):
    """The spectrum of -(velocity . gradient) of the vorticity, whose spectrum is `w`."""
    stream = w / ts.maximum(k2, 1)
    u, v, wx, wy = (fft.irfftn(1j * f) for f in (ky * stream, -kx * stream, kx * w, ky * w))
    return -fft.rfftn(u * wx + v * wy) * resolved


@ts.jit
def step(w):
    """The midpoint rule, with the viscous term integrated exactly."""
    decay = ts.exp(-VISCOSITY * k2 * DT / 2)
    middle = decay * (w + DT / 2 * advection(w))
    w[...] = decay * (decay * w + DT * advection(middle))


# A Taylor-Green vortex keeps its shape as it decays.
x = ts.linspace(0, 2 * ts.pi, SIZE, endpoint=False)
vortex = dist.shard(ts.cos(2 * x[:, None]) * ts.cos(x), "x,*", dist.mesh(("x",), (3,)))
w = fft.rfftn(vortex)
for _ in range(STEPS):
    step(w)

assert ts.allclose(fft.irfftn(w), vortex * ts.exp(-5 * VISCOSITY * STEPS * DT), atol=1e-9)
ts.print("spectral is right")
