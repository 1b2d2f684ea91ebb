"""Tessera's sides. The models are the examples. As a program, it gives a folder random weights."""

import importlib
import json
import operator
import sys
import time
from pathlib import Path
from typing import Any

import cases
import numpy as np
from cases import Job, Work, timed

import tessera as ts
from tessera import dist, nn

generate, gpt2 = map(importlib.import_module, ("generate", "gpt2"))


def wait(_: Any = None) -> None:
    ts.runtime.wait()


def decode(job: Job) -> Work:
    prompt = cases.random_tokens(job.config)
    model = generate.Llama(
        job.folder, len(prompt) + cases.TOKENS + 2, dist.mesh("tp"), job.precision
    )
    wait()

    def result() -> Any:
        logits = ts.jit(model.logits)
        logits(ts.asarray(prompt[:-1]), ts.asarray(0))
        return logits(ts.asarray(prompt[-1:]), ts.asarray(len(prompt) - 1))[0].tolist()

    def seconds() -> float:
        """Each text is traced anew, so it starts early and is warm by the first position."""
        early = len(prompt) // 2
        tokens = generate.generate(model, prompt[:-early], early + cases.TOKENS + 2, temperature=0)
        times = [time.perf_counter() for _ in tokens]
        return (times[early + cases.TOKENS] - times[early]) / cases.TOKENS

    return Work(result, seconds)


def training_step(job: Job) -> Any:
    mesh = dist.mesh(("dp", "tp"), (1, 1))
    _, step = gpt2.make_step(gpt2.GPT2(job.folder, mesh, job.precision))
    wait()
    return step


def train(job: Job) -> Work:
    step, rows = training_step(job), cases.random_tokens(job.config)

    def result() -> float:
        loss = step(rows, cases.RATE)
        wait()
        return float(loss)

    return Work(result, timed(lambda: step(rows, cases.RATE), wait, job.config["count"]))


def learn(job: Job) -> Work:
    """The result is the mean of the last losses, since one batch's is noisy."""
    step, text = training_step(job), cases.real_text()
    options = [f"--{name}={job.config[name]}" for name in ("batch", "length")]
    args = gpt2.parse(["-", "--from-scratch", f"--steps={cases.LEARNING_STEPS}", *options])

    def step_at(number: int) -> Any:
        return step(gpt2.batch_at(number, text, args), gpt2.rate_at(number, args))

    def result() -> float:
        losses = [float(step_at(number)) for number in range(args.steps)]
        print(
            f"  {job.precision}: the loss fell from {losses[0]:.3f} to {np.mean(losses[-50:]):.3f}"
        )
        return float(np.mean(losses[-50:]))

    return Work(result, timed(lambda: step_at(0), wait, job.config["count"]))


def attend(job: Job) -> Work:
    arrays = cases.random_floats(4, *job.config["shape"])
    *operands, cotangent = (ts.asarray(x).astype(job.precision) for x in arrays)
    forward = ts.jit(lambda q, k, v: nn.attention(q, k, v, causal=True))

    @ts.jit
    def both(operands: Any, cotangent: Any) -> Any:
        output, pull_back = ts.vjp(forward, *operands)
        return output, pull_back(cotangent)

    whole = timed(lambda: both(operands, cotangent), wait, job.config["count"])
    part = timed(lambda: forward(*operands), wait, job.config["count"])
    return Work(
        lambda: [x[-1, ::64, -1].tolist() for x in both(operands, cotangent)[1]],
        lambda: whole() - part(),
    )


def jacobi(job: Job) -> Work:
    u = ts.asarray(cases.random_floats(job.config["side"], job.config["side"]))

    @ts.jit
    def relax() -> None:
        for _ in range(cases.JACOBI_STEPS):
            u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])

    def result() -> Any:
        relax()
        return u[::128, ::128].tolist()

    return Work(result, timed(relax, wait, 1))


def tiny_operands(job: Job) -> Any:
    """A small tensor is computed on the host, unless it is on a mesh."""
    rows = cases.random_floats(2, 16)
    return [
        dist.shard(x, "*", dist.mesh("x")) if job.mode == "mesh" else ts.asarray(x) for x in rows
    ]


def add(job: Job) -> Work:
    return cases.chain(operator.add, *tiny_operands(job))


def call(job: Job) -> Work:
    return cases.chain(ts.jit(cases.scale_and_add), *tiny_operands(job))


def load(job: Job) -> Work:
    """Each tensor's largest element shows that all of it has reached the processor."""
    largest = ts.jit(lambda tensors: ts.stack([ts.max(tensors[name]) for name in sorted(tensors)]))

    def result() -> Any:
        return largest(ts.load_all(job.folder)).tolist()

    return Work(result, timed(result, wait, 1))


def write_llama(config: Any, path: Path) -> None:
    random = ts.random.default_rng(0)
    width, inner = config["hidden_size"], config["intermediate_size"]
    keys = width // config["num_attention_heads"] * config["num_key_value_heads"]
    shapes = {"embed_tokens": (config["vocab_size"], width)}
    weights = {"model.norm.weight": ts.ones(width, ts.bf16)}
    for layer in (f"layers.{number}" for number in range(config["num_hidden_layers"])):
        for part, rows in ("q", width), ("k", keys), ("v", keys), ("o", width):
            shapes[f"{layer}.self_attn.{part}_proj"] = rows, width
        for part, shape in (
            ("gate", (inner, width)),
            ("up", (inner, width)),
            ("down", (width, inner)),
        ):
            shapes[f"{layer}.mlp.{part}_proj"] = shape
        for norm in "input", "post_attention":
            weights[f"model.{layer}.{norm}_layernorm.weight"] = ts.ones(width, ts.bf16)
    for name, shape in shapes.items():
        weights[f"model.{name}.weight"] = random.normal(0, 0.02, shape, ts.f32).astype(ts.bf16)
    ts.save(path, weights)


def write_weights(folder: Path) -> None:
    config, path = json.loads((folder / "config.json").read_text()), folder / "model.safetensors"
    if config["model_type"] == "gpt2":
        gpt2.GPT2(folder, dist.mesh(("dp", "tp"), (1, 1)), seed=0).save(path)
    else:
        write_llama(config, path)


if __name__ == "__main__":
    write_weights(Path(sys.argv[1]))
