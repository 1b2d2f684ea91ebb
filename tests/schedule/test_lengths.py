"""After the second, a new sequence length compiles no kernel of a transformer."""

import re

from support import JobTest, main

MODEL = """
from tessera import nn

WIDTH, HEADS, WORDS = 32, 2, 40
random = np.random.default_rng(1)
shapes = [(WORDS, WIDTH), *[(WIDTH, WIDTH)] * 4, (WIDTH, 2 * WIDTH), (2 * WIDTH, WIDTH), (WIDTH,)]
given = [0.2 * random.standard_normal(shape, np.float32) for shape in shapes]
weights = [ts.asarray(w) for w in given]

def loss(w, tokens, targets):
    length = tokens.shape[1]
    h = w[0][tokens]
    q, k, v = ((nn.rms_norm(h) @ w[n]).reshape(1, length, HEADS, -1) for n in (1, 2, 3))
    scores = ts.einsum("bqhd,bkhd->bhqk", nn.rotary(q), nn.rotary(k))
    places = ts.arange(length)
    scores = ts.where(places[:, None] >= places, scores, -1e9)
    h = h + ts.einsum("bhqk,bkhd->bqhd", nn.softmax(scores), v).reshape(h.shape) @ w[4]
    h = h + nn.gelu(nn.layer_norm(h) @ w[5]) @ w[6] + w[7]
    return nn.cross_entropy(h @ w[0].T, targets)

def run(function, lengths):
    results = []
    for length in lengths:
        if ts.runtime.rank() == 0:
            print("length", length, file=sys.stderr, flush=True)
        text = np.random.default_rng(length).integers(WORDS, size=(2, 1, length))
        results.append(function(weights, ts.asarray(text[0]), ts.asarray(text[1])))
    return results
"""
LENGTHS = [3, 2, 4, 5, 8, 9, 16, 32, 40, 64, 65, 257, 1024, 1026, 3000]


class Lengths(JobTest):
    def check(self, function, lengths, ranks, options=()):
        # TSR_DUMP prints each kernel of Tile IR when it is first seen.
        out = self.job(
            f"{MODEL}run(ts.jit({function}), {lengths})", ranks, options, TSR_DUMP="tile"
        )
        counts = [part.count("tessera.tile.kernel") for part in re.split(r"length \d+\n", out)[1:]]
        self.assertGreater(counts[0], 0)
        self.assertEqual(
            dict(zip(lengths, counts, strict=True)) | dict.fromkeys(lengths[:2], 0),
            dict.fromkeys(lengths, 0),
        )

    def test_from_short_lengths(self):
        self.check("ts.value_and_grad(loss)", LENGTHS, 1, ["--dry-run"])

    def test_from_long_lengths_on_several_ranks(self):
        self.check("ts.value_and_grad(loss)", LENGTHS[::-1], 3, ["--dry-run"])

    def test_from_short_lengths_on_several_ranks(self):
        self.check("loss", LENGTHS, 2, ["--dry-run"])

    def test_those_kernels_are_right(self):
        """One rank also explains a length early, which must not make its plan differ."""
        self.job(
            MODEL
            + """
step = ts.jit(ts.value_and_grad(loss))
lengths = [40, 50, 2, 7, 130]
if ts.runtime.rank() == 0:
    step.explain(weights, *[ts.asarray(np.zeros((1, 7), np.int64))] * 2)
for ours, theirs in zip(run(step, lengths), run(ts.value_and_grad(loss), lengths)):
    for x, y in zip([ours[0], *ours[1]], [theirs[0], *theirs[1]]):
        np.testing.assert_allclose(np.asarray(x), np.asarray(y), atol=2e-5)
""",
            2,
        )


if __name__ == "__main__":
    main()
