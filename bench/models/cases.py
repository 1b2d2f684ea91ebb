"""The cases: their sizes on a GPU and on CPUs, their sides, and the inputs that all sides share.

A side is "library/mode/type", and is written in the module with_LIBRARY. That module has a function
for each kind of case, which takes a Job and returns a Work.
"""

import dataclasses
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


@dataclasses.dataclass
class Job:
    folder: Path  # has the model, if the case has one
    config: dict[str, Any]
    mode: str
    precision: str


@dataclasses.dataclass
class Work:
    result: Callable[[], Any]  # waits for the work, and gives numbers to compare
    seconds: Callable[[], float]  # times one round


def timed(step: Callable[[], Any], wait: Callable[[Any], Any], count: int) -> Callable[[], float]:
    """A round of `count` steps. `wait` is given the last one's result."""

    def seconds() -> float:
        start = time.perf_counter()
        for _ in range(count - 1):
            step()
        wait(step())
        return (time.perf_counter() - start) / count

    return seconds


@dataclasses.dataclass
class Case:
    kind: str
    target: str  # on an H100
    on_gpu: dict[str, Any]
    on_cpus: dict[str, Any] | None
    sides: list[str]  # The first that runs gives the result that the others must have.
    tolerance: float = 5e-2  # for types other than f32


def sides(types: str, *ways: str) -> list[str]:
    return [f"{way}/{dtype}" for dtype in types.split() for way in ways]


def llama(layers: int, width: int, heads: int, groups: int, inner: int, words: int) -> Any:
    return {
        "model_type": "llama",
        "num_hidden_layers": layers,
        "hidden_size": width,
        "num_attention_heads": heads,
        "num_key_value_heads": groups,
        "intermediate_size": inner,
        "vocab_size": words,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": True,
    }


def gpt2(layers: int, heads: int, words: int, batch: int, length: int, count: int) -> Any:
    shapes = {"n_layer": layers, "n_embd": 64 * heads, "n_head": heads, "n_positions": 1024}
    shapes |= {"vocab_size": words, "batch": batch, "length": length, "count": count}
    return {"model_type": "gpt2", **shapes}


FIRST_POSITION, TOKENS = 128, 32  # of decoding
JACOBI_STEPS, CHAIN, LEARNING_STEPS, RATE = 100, 2000, 500, 1e-4

SMOL, LLAMA_1B = llama(30, 576, 9, 3, 1536, 49152), llama(16, 2048, 32, 8, 8192, 128256)
TORCH, TINY = ("torch/eager", "torch/compile"), ("tessera/host", "tessera/mesh")
DECODERS = sides("f32 bf16", *TORCH, "torch/plain", "torch/sums", "tessera/jit")
ATTENDERS = sides("bf16", "torch/eager", "jax/jit", "tessera/jit")

CASES = {
    "decode-135m": Case("decode", "0.35 ms, 4x", SMOL, SMOL, DECODERS),
    "decode-1b": Case("decode", "0.95 ms", LLAMA_1B, None, DECODERS),
    "train": Case(
        "train",
        "1.2x in no more memory, 1.5x with fp8; a first step in 1/4 of the time, or 1.5 s if warm",
        gpt2(12, 12, 50257, 16, 1024, 10),
        gpt2(2, 12, 50257, 2, 128, 1),
        [*sides("f32 bf16", *TORCH, "torch/graphs", "jax/jit", "tessera/jit"), "tessera/jit/fp8"],
    ),
    "fp8-loss": Case(
        "learn",
        f"within 1% of bf16's after {LEARNING_STEPS} steps",
        gpt2(12, 12, 50257, 16, 1024, 10),
        gpt2(2, 2, 256, 8, 64, 10),
        sides("bf16 fp8", "tessera/jit"),
        tolerance=1e-2,
    ),
    "attention-backward-64": Case(
        "attend",
        "0.9x",
        {"shape": (16, 1024, 12, 64), "count": 20},
        {"shape": (1, 512, 4, 64), "count": 5},
        ATTENDERS,
    ),
    "attention-backward-128": Case(
        "attend", "0.9x", {"shape": (4, 4096, 16, 128), "count": 20}, None, ATTENDERS
    ),
    "jacobi": Case(
        "jacobi",
        "2x",
        {"side": 16384},
        {"side": 1024},
        sides("f32", "torch/compile", "jax/jit", "tessera/jit"),
    ),
    "tiny-eager": Case("add", "3 us", {}, {}, sides("f32", "torch/eager", "jax/eager", *TINY)),
    "tiny-jit": Case("call", "4 us", {}, {}, sides("f32", "torch/compile", "jax/jit", *TINY)),
    "load": Case("load", "1x", LLAMA_1B, SMOL, sides("bf16", "torch/eager", "tessera/jit"), 1e-9),
}


def random_tokens(config: Any) -> Any:
    """A prompt, or a batch."""
    shape = [config["batch"], config["length"] + 1] if "batch" in config else [FIRST_POSITION]
    return np.random.default_rng(0).integers(config["vocab_size"], size=shape)


def random_floats(*shape: int) -> Any:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def real_text() -> Any:
    """The source of Python's library, which every machine has. Each byte is a token."""
    files = sorted(Path(os.__file__).parent.glob("*.py"))
    return np.frombuffer(b"".join(file.read_bytes() for file in files), np.uint8)


def chain(function: Any, first: Any, addend: Any) -> Work:
    """Each call needs the one before it, and the last is read."""

    def result() -> Any:
        x = first
        for _ in range(CHAIN):
            x = function(x, addend)
        return x.tolist()

    return Work(result, lambda: timed(result, len, 1)() / CHAIN)


def scale_and_add(x: Any, y: Any) -> Any:
    return 0.5 * x + y
