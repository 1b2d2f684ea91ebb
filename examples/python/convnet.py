"""Trains a small convolutional network, data-parallel, to tell the direction of noisy stripes."""

import tessera as ts
from tessera import dist, nn

BATCH, SIDE, CLASSES, STEPS = 64, 12, 4, 60
mesh = dist.mesh(("dp",), (2,))
random = ts.random.default_rng(3)


def draw_batch():
    labels = random.integers(CLASSES, size=BATCH)
    angle = (labels * (ts.pi / CLASSES))[:, None, None, None]
    along = ts.cos(angle) * ts.arange(SIDE)[:, None] + ts.sin(angle) * ts.arange(SIDE)
    images = ts.sin(1.5 * along + random.uniform(0, 2 * ts.pi, angle.shape))
    images += random.normal(0, 0.5, images.shape)
    return dist.shard(images.astype(ts.float32), "dp", mesh), dist.shard(labels, "dp", mesh)


params = {
    "first": random.normal(0, 0.3, (8, 1, 3, 3), ts.float32),
    "second": random.normal(0, 0.1, (16, 8, 3, 3), ts.float32),
    "classes": random.normal(0, 0.2, (16, CLASSES), ts.float32),
}
optimizer = ts.optim.AdamW(params, lr=0.01)


def model(p, images):
    h = nn.max_pool(nn.relu(nn.conv(images, p["first"], padding=1)), 2)
    h = nn.relu(nn.conv(h, p["second"]))
    return h.mean(axis=(2, 3)) @ p["classes"]


@ts.jit
def train(images, labels):
    loss, slopes = ts.value_and_grad(lambda p: nn.cross_entropy(model(p, images), labels))(params)
    optimizer.update(slopes)
    return loss


for step in range(1, STEPS + 1):
    loss = train(*draw_batch())
    if step % 10 == 0:
        ts.print(f"step {step}: loss {loss:.3f}")

images, labels = draw_batch()
assert ts.mean(model(params, images).argmax(axis=1) == labels) > 0.95
ts.print("convnet is right")
