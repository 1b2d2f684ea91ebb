"""Times the kernels of examples/python beside their peers on one GPU, and compares the results.

Usage: python_kernels.py [--variant ptx] [gemm attention window softmax launch]

It needs the package, PyTorch and Triton. Each time is the best of several rounds, in which the
contestants take turns. A round is a batch of launches, on the host's clock, up to their end.
"""

# mypy: disable-error-code="import-not-found, valid-type, index"

import argparse
import functools
import os
import sys
import time
import traceback
from pathlib import Path

import numpy as np
import torch
import triton
import triton.language as tl
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import tessera as ts

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "examples/python"))

from attention import attention  # noqa: E402
from gemm import gemm  # noqa: E402
from softmax import softmax  # noqa: E402
from window_attention import window_attention  # noqa: E402

ROUNDS, ROUND_SECONDS = 5, 0.05
ATTENTION_SHAPES = [(16, 12, 1024, 64), (4, 16, 4096, 128)]


def random(*shape):
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def copy_of(x):
    """A tensor with storage of its own, since launches on shared memory would block."""
    return ts.asarray(x.float().cpu().numpy(), dtype=ts.bf16)


def seconds(launch, count):
    start = time.perf_counter()
    for _ in range(count):
        launch()
    ts.runtime.wait()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / count


def compare(title, work, unit, kernel, inputs, output, scalars, peers):
    """`work` is in units of 10^12. The first peer's result is the reference."""
    contestants = {"Tessera": functools.partial(kernel, *inputs, output, *scalars)} | peers
    counts = {}
    for name, launch in contestants.items():
        seconds(launch, 3)  # compiles and tunes
        counts[name] = max(10, round(ROUND_SECONDS / seconds(launch, 3)))
    best = dict.fromkeys(contestants, float("inf"))
    for _ in range(ROUNDS):
        for name, launch in contestants.items():
            best[name] = min(best[name], seconds(launch, counts[name]))

    results = {name: launch().float().reshape(output.shape) for name, launch in peers.items()}
    reference = next(iter(results.values()))
    results["Tessera"] = torch.from_numpy(np.asarray(output)).cuda()
    errors = {name: float((x - reference).norm() / reference.norm()) for name, x in results.items()}
    print(title)
    for name, each in best.items():
        print(
            f"  {name:14} {each * 1e6:9.1f} us {work / each:7.2f} {unit}, Tessera is "
            f"{each / best['Tessera']:.2f}x, relative difference {errors[name]:.1e}",
            flush=True,
        )
    assert all(error < 1e-2 for error in errors.values()), "the results differ"


@triton.autotune(
    configs=[
        triton.Config({"BM": m, "BN": n, "BK": 64}, num_stages=stages, num_warps=warps)
        for m, n, warps in [(128, 256, 8), (256, 128, 8), (128, 128, 4), (128, 128, 8)]
        for stages in (3, 4)
    ],
    key=["N"],
)
@triton.jit
def triton_gemm(a, b, c, N: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """For square matrices of whole tiles. Blocks go down bands of 8 rows, to share the L2 cache."""
    block = tl.program_id(0)
    rows = (block // (8 * (N // BN)) * 8 + block % 8) * BM + tl.arange(0, BM)
    columns = block // 8 % (N // BN) * BN + tl.arange(0, BN)
    left = a + rows[:, None] * N + tl.arange(0, BK)[None, :]
    right = b + tl.arange(0, BK)[:, None] * N + columns[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for _ in range(N // BK):
        total = tl.dot(tl.load(left), tl.load(right), total)
        left += BK
        right += BK * N
    tl.store(c + rows[:, None] * N + columns[None, :], total.to(tl.bfloat16))


def triton_matmul(a, b, c):
    n = len(a)
    triton_gemm[lambda tiles: (n // tiles["BM"] * (n // tiles["BN"]),)](a, b, c, n)
    return c


def time_gemm():
    torch.backends.cuda.preferred_blas_library("cublaslt")
    for n in 4096, 8192:
        a, b, c = random(n, n), random(n, n), random(n, n)
        peers = {
            "cuBLASLt": functools.partial(torch.matmul, a, b),
            "Triton": functools.partial(triton_matmul, a, b, c),
        }
        inputs, output = [copy_of(a), copy_of(b)], ts.zeros((n, n), ts.bf16)
        compare(f"GEMM {n}^3", 2e-12 * n**3, "TFLOP/s", gemm, inputs, output, [], peers)


def compare_attention(title, kernel, scalars, window, make_peers):
    for shape in ATTENTION_SHAPES:
        batch, heads, length, depth = shape
        qkv = [random(*shape) for _ in range(3)]
        inputs = [copy_of(x.flatten(0, 1)) for x in qkv]
        output = ts.zeros(inputs[0].shape, ts.bf16)
        pairs = sum(min(row + 1, window or length) for row in range(length))
        work = 4e-12 * batch * heads * pairs * depth
        peers = make_peers(qkv, length)
        compare(f"{title} {shape}", work, "TFLOP/s", kernel, inputs, output, scalars, peers)


def time_attention():
    def cudnn(*qkv):
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return torch.nn.functional.scaled_dot_product_attention(*qkv, is_causal=True)

    def peers(qkv, length):
        return {"cuDNN": functools.partial(cudnn, *qkv)}

    compare_attention("Causal attention", attention, [], None, peers)


def time_window(window=512, cap=30.0):
    def is_seen(batch, head, i, j):
        return (i >= j) & (i - j < window)

    def soft_cap(score, batch, head, i, j):
        return cap * torch.tanh(score / cap)

    def peers(qkv, length):
        mask = create_block_mask(is_seen, None, None, length, length, device="cuda")
        flex = torch.compile(flex_attention, dynamic=False)
        return {"FlexAttention": functools.partial(flex, *qkv, score_mod=soft_cap, block_mask=mask)}

    title = f"Attention, window {window}, cap {cap}"
    compare_attention(title, window_attention, [window, cap], window, peers)


def time_softmax():
    compiled = torch.compile(lambda x: x.softmax(-1), dynamic=False)
    for shape in (16384, 8192), (2048, 131072):
        x = random(*shape)
        peers = {"torch.compile": functools.partial(compiled, x)}
        inputs, output = [copy_of(x)], ts.zeros(shape, ts.bf16)
        compare(f"Softmax {shape}", 4e-12 * x.numel(), "TB/s", softmax, inputs, output, [], peers)


def time_launch():
    @ts.kernel
    def increment(y: ts.mut):
        y[0:16] += 1

    launch = functools.partial(increment, ts.zeros(16, ts.f32))
    best = min(seconds(launch, 20000) for _ in range(ROUNDS))
    print(f"A warm launch of a tiny kernel, up to its end: {best * 1e6:.2f} us")


def main():
    parts = ["gemm", "attention", "window", "softmax", "launch"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--variant", default="ptx")
    parser.add_argument("parts", nargs="*", default=parts)
    options = parser.parse_args()

    class Choose(ts.Mapper):
        def choose_variant(self, op, arch):
            return options.variant

    os.environ.setdefault("TSR_GPU_MEMORY", "24G")  # the rest is for PyTorch
    ts.runtime.set_mapper(Choose())
    if not ts.runtime.has_gpu():
        sys.exit("this benchmark needs a GPU")
    print(torch.cuda.get_device_name(), "PyTorch", torch.__version__)
    failed = []
    for part in options.parts:
        try:
            globals()[f"time_{part}"]()
        except Exception:
            traceback.print_exc()
            failed.append(part)
    sys.exit(f"failed: {' '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
