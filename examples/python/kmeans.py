"""k-means. The points stay on their ranks, and each step adds up only the clusters' sums."""

import tessera as ts
from tessera import dist

POINTS, WIDTH, CLUSTERS = 20_000, 8, 5


@ts.jit
def step(points, centres):
    """Moves each centre to the mean of its points, and returns how far the furthest moved."""
    distances = ts.sum((points[:, None] - centres) ** 2, axis=2)
    members = (ts.argmin(distances, axis=1)[:, None] == ts.arange(CLUSTERS)).astype(points.dtype)
    means = members.T @ points / ts.maximum(members.sum(axis=0), 1)[:, None]
    moved = ts.max(abs(means - centres))
    centres[...] = means
    return moved


random = ts.random.default_rng(2)
truth = random.uniform(-10, 10, (CLUSTERS, WIDTH), ts.float32)
points = truth[ts.arange(POINTS) % CLUSTERS] + random.standard_normal((POINTS, WIDTH), ts.float32)
points = dist.shard(points, "dp,*", dist.mesh(("dp",), (ts.runtime.rank_count(),)))

centres = points[:CLUSTERS].copy()
while step(points, centres) > 1e-4:
    pass

assert ts.allclose(centres, truth, atol=0.1)
ts.print("kmeans is right")
