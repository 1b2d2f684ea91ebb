"""JAX's sides, written for speed: donated state, a padded vocabulary and cuDNN's attention."""

import functools
import operator
from typing import Any

import cases
import jax  # type: ignore
from cases import Job, Work, timed
from jax import numpy as jnp
from safetensors.numpy import load_file  # type: ignore

ON_GPU = jax.default_backend() == "gpu"
TYPES = {"f32": jnp.float32, "bf16": jnp.bfloat16}
wait = jax.block_until_ready
attention = functools.partial(
    jax.nn.dot_product_attention, is_causal=True, implementation="cudnn" if ON_GPU else None
)


def peak_gpu_memory() -> Any:
    return ON_GPU and jax.devices()[0].memory_stats()["peak_bytes_in_use"]


def gpt2_loss(job: Job, p: Any, rows: Any) -> Any:
    config, dtype, tokens = job.config, TYPES[job.precision], rows[:, :-1]

    def dense(x: Any, name: str) -> Any:
        return x @ p[f"{name}.weight"].astype(dtype) + p[f"{name}.bias"].astype(dtype)

    def norm(x: Any, name: str) -> Any:
        x = (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)
        return (x * p[f"{name}.weight"] + p[f"{name}.bias"]).astype(dtype)

    h = p["wte.weight"][tokens] + p["wpe.weight"][: tokens.shape[1]]
    for layer in (f"h.{number}" for number in range(config["n_layer"])):
        parts = jnp.split(dense(norm(h, f"{layer}.ln_1"), f"{layer}.attn.c_attn"), 3, -1)
        x = attention(*(part.reshape(*tokens.shape, config["n_head"], -1) for part in parts))
        h = h + dense(x.reshape(h.shape), f"{layer}.attn.c_proj")
        x = dense(norm(h, f"{layer}.ln_2"), f"{layer}.mlp.c_fc")
        h = h + dense(jax.nn.gelu(x), f"{layer}.mlp.c_proj")
    logits = (norm(h, "ln_f") @ p["wte.weight"].astype(dtype).T).astype(jnp.float32)
    logits = jnp.where(jnp.arange(logits.shape[-1]) < config["vocab_size"], logits, -1e30)
    picked = jnp.take_along_axis(logits, rows[:, 1:, None], -1)[..., 0]
    return (jax.nn.logsumexp(logits, -1) - picked).mean()


def train(job: Job) -> Work:
    stored = load_file(job.folder / "model.safetensors")
    p = {name.removeprefix("transformer."): jnp.array(value) for name, value in stored.items()}
    p["wte.weight"] = jnp.pad(p["wte.weight"], ((0, -len(p["wte.weight"]) % 64), (0, 0)))
    state = wait((p, *(jax.tree.map(jnp.zeros_like, p) for _ in range(2)), jnp.float32(1)))
    rows = jnp.array(cases.random_tokens(job.config))

    @functools.partial(jax.jit, donate_argnums=0)
    def adamw(state: Any, rows: Any) -> Any:
        p, means, squares, number = state
        loss, gradients = jax.value_and_grad(functools.partial(gpt2_loss, job))(p, rows)
        clip = jnp.minimum(1, jax.lax.rsqrt(sum((g * g).sum() for g in gradients.values())))
        for name, g in gradients.items():
            means[name] = 0.9 * means[name] + 0.1 * clip * g
            squares[name] = 0.95 * squares[name] + 0.05 * (clip * g) ** 2
            spread = jnp.sqrt(squares[name] / (1 - 0.95**number)) + 1e-8
            decay = 0.1 * p[name] if g.ndim == 2 else 0
            p[name] -= cases.RATE * (means[name] / (1 - 0.9**number) / spread + decay)
        return (p, means, squares, number + 1), loss

    def step() -> Any:
        nonlocal state
        state, loss = adamw(state, rows)
        return loss

    return Work(lambda: float(step()), timed(step, wait, job.config["count"]))


def attend(job: Job) -> Work:
    arrays = cases.random_floats(4, *job.config["shape"])
    *operands, cotangent = (jnp.array(x, TYPES[job.precision]) for x in arrays)
    _, pull_back = jax.vjp(attention, *operands)
    backward = functools.partial(jax.jit(lambda f, x: f(x)), pull_back, cotangent)
    return Work(
        lambda: [x[-1, ::64, -1].astype(jnp.float32).tolist() for x in backward()],
        timed(backward, wait, job.config["count"]),
    )


def jacobi(job: Job) -> Work:
    def step(_: int, u: Any) -> Any:  # An assignment to a slice is several times slower.
        means = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        return jnp.where(jnp.pad(jnp.ones(means.shape, bool), 1), jnp.pad(means, 1), u)

    u = jnp.array(cases.random_floats(job.config["side"], job.config["side"]))
    steps = jax.jit(lambda u: jax.lax.fori_loop(0, cases.JACOBI_STEPS, step, u, unroll=2))
    return Work(lambda: steps(u)[::128, ::128].tolist(), timed(lambda: steps(u), wait, 1))


def add(job: Job) -> Work:
    return cases.chain(operator.add, *map(jnp.array, cases.random_floats(2, 16)))


def call(job: Job) -> Work:
    return cases.chain(jax.jit(cases.scale_and_add), *map(jnp.array, cases.random_floats(2, 16)))
