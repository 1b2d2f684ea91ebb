"""Whole programs on tensors: reproducible training, its traffic, and memory that stays flat."""

from support import JobTest, main

TRAINING = """
    from tessera import nn
    mesh = dist.mesh(("dp", "tp"), (2, 3))
    random = ts.random.default_rng(1)
    params = [dist.shard(random.normal(0, 0.3, shape, ts.f32), spec, mesh)
              for shape, spec in (((8, 20), "*,tp"), ((20, 4), "tp,*"))]
    optimizer = ts.optim.AdamW(params, lr=0.05)
    state = {"up": params[0], "down": params[1], "draws": random.counter} | optimizer.state

    @ts.jit
    def step():
        x = dist.shard(random.standard_normal((31, 8), ts.f32), "dp,*", mesh)
        loss = lambda p: nn.cross_entropy(nn.gelu(x @ p[0]) @ p[1], x[:, :4].argmax(1))
        value, gradients = ts.value_and_grad(loss)(params)
        optimizer.update(gradients)
        return value

    if os.path.exists("run.safetensors"):
        ts.restore("run.safetensors", state)
    for _ in range(int(os.environ["STEPS"])):
        ts.print(int(optimizer.state["step"]), float(step()).hex())
    if "SAVES" in os.environ:
        ts.checkpoint("run.safetensors", state)
"""

TRANSFORMER = """
    from tessera import nn
    mesh = dist.mesh(("pp", "tp"), (3, 2))
    stages = [mesh.slice(pp=n) for n in range(3)]

    def layer(p, h):
        q = nn.rotary((nn.layer_norm(h) @ p[0]).reshape(8, 40, 4, 4))
        return h + nn.attention(q, q, q, causal=True).reshape(h.shape) @ p[1]

    def show(meshes, first, second, batch):
        params = [[dist.tensor((16, 16), spec, m) for spec in (first, second)] for m in meshes]
        optimizer, x = ts.optim.AdamW(params), dist.tensor((8, 40, 16), batch, meshes[0])
        loss = lambda params: ts.sum(functools.reduce(lambda h, p: layer(p, h), params, x) ** 2)
        text = ts.jit(lambda: optimizer.update(ts.grad(loss)(params))).explain()
        kinds = [line.split(":")[0].strip() for line in text.splitlines() if line[:6].isspace()]
        print(*(f"{kinds.count(kind)} {kind}" for kind in sorted({*kinds})))

    import functools
    show([mesh] * 3, "*,*", "*,*", "tp")
    show([mesh] * 3, "*,tp", "tp,*", "*")
    show([mesh] * 3, "tp,*", "tp,*", "tp")
    show(stages, "*,*", "*,*", "*")
    show(stages, "*,*", "*,*", "tp")
"""

RESIDENT = """
    def resident():
        ts.runtime.wait()
        return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
"""


class Training(JobTest):
    def losses(self, ranks, steps, **env):
        text = self.job(TRAINING, ranks, TSR_REPRODUCIBLE="1", STEPS=str(steps), **env)
        return [line for line in text.splitlines() if not line.startswith("tessera: compiling")]

    def test_a_run_resumes_on_other_ranks_with_the_same_bits(self):
        whole = self.losses(0, 12)
        first, last = (float.fromhex(line.split()[1]) for line in (whole[0], whole[11]))
        self.assertLess(last, first)
        self.assertEqual(self.losses(4, 6, SAVES="1") + self.losses(3, 6), whole)

    def test_each_kind_of_parallelism_sends_the_least(self):
        wanted = [
            "6 all_reduce",
            "5 all_reduce",
            "6 all_gather 6 reduce_scatter",
            "4 send",
            "6 all_reduce 4 send",
        ]
        self.assertEqual(self.job(TRANSFORMER).splitlines(), wanted)

    def test_a_pipeline_gives_what_one_mesh_does(self):
        text = """
    mesh, random = dist.mesh(("pp", "dp"), (2, 2)), np.random.default_rng(0)
    stages = [mesh.slice(pp=n) for n in range(2)]
    x, weights = random.random((5, 4)), random.random((2, 4, 4))
    def loss(weights, h):
        for w in weights:
            h = h + ts.tanh(h @ w)
        return ts.sum(h * h)
    wanted = ts.grad(loss)([*weights], ts.asarray(x))
    placed = [dist.shard(w, "*,*", stage) for w, stage in zip(weights, stages)]
    found = ts.jit(ts.grad(loss))(placed, dist.shard(x, "dp,*", stages[0]))
    np.testing.assert_allclose(np.asarray(found), np.asarray(wanted))
    """
        self.job(text, 3)

    def test_moving_elements_within_split_heads_sends_nothing(self):
        text = """
    def turn(x, xp=ts):
        heads = x.reshape(5, 6, 8)
        return heads + xp.concatenate([-heads[..., 4:], heads[..., :4]], -1)
    values = np.arange(240.0).reshape(5, 48)
    x = dist.shard(values, "*,tp", dist.mesh("tp", 3))
    np.testing.assert_array_equal(np.asarray(ts.jit(turn)(x)), turn(values, np))
    ts.print(ts.jit(turn).explain(x))
    """
        self.assertIn(" 0 transfers", self.job(text, 3))

    def test_a_third_length_compiles_no_kernel(self):
        text = """
    attend = ts.jit(lambda x: ts.nn.attention(ts.nn.rotary(x), x, x, causal=True))
    for length in 20, 23, 70, 600:
        print("length", file=sys.stderr, flush=True)
        np.asarray(attend(dist.tensor((2, length, 2, 16), "dp", dist.mesh("dp", 2))))
    """
        dumps = self.job(text, TSR_DUMP="tile").split("length\n")[1:]
        self.assertEqual(["tessera.tile" in dump for dump in dumps], [True, True, False, False])

    def test_a_dry_run_takes_probabilities_that_it_has_not_computed(self):
        text = """
            p = dist.shard(np.ones(5), "x", dist.mesh("x", 2))
            ts.print(ts.random.choice(5, 3, p=p / p.sum()).shape)
        """
        self.assertIn("(3,)", self.job(text, 2, ["--dry-run"]))

    def test_the_first_random_numbers_may_be_drawn_under_jit(self):
        text = """
    draw = ts.jit(lambda: (ts.random.random(), ts.random.default_rng().random()))
    assert len({float(x) for _ in range(3) for x in draw()}) == 6
    """
        self.job(text)


class Memory(JobTest):
    def test_many_operations_and_shapes_hold_flat_memory(self):
        text = """
    small, large = ts.ones(4), ts.ones(20_000)
    def work(rounds, first):
        global small, large
        for n in range(first, first + rounds):
            for _ in range(500):
                small = small * 0.5 + n
            for _ in range(20):
                large = large * 0.5 + n
            float(ts.sum(ts.ones(5000 + n) * large[: 5000 + n]))
    work(400, 0)
    before = resident()
    work(600, 400)
    assert resident() - before < 8 << 20, resident() - before
    """
        self.job(RESIDENT + text)


if __name__ == "__main__":
    main()
