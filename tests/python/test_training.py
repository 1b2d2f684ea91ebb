"""Whole programs on tensors: reproducible training, and memory that stays flat."""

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
