"""Times kernels in Tile IR, through the runtime, against PyTorch's on the same GPU and data.

Usage: python3 tile_kernels.py BUILD/tests/tile/libtile_kernels.so [gemm|softmax|attention|window]

The two sides take turns of about 20 ms, and the median turn counts. Results are compared with the
peer's.
"""

import ctypes
import statistics
import sys
import time
from functools import partial

import torch  # type: ignore
import triton  # type: ignore
import triton.language as tl  # type: ignore
from torch.nn.attention import SDPBackend, sdpa_kernel  # type: ignore
from torch.nn.functional import scaled_dot_product_attention  # type: ignore

ours = ctypes.CDLL(sys.argv[1])


def must(status):
    if status:
        sys.exit("Tessera failed")


def random(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def add(tensor):
    host = tensor.cpu()
    outer = host.numel() // (host.shape[-2] * host.shape[-1]) if host.dim() > 2 else 0
    must(
        ours.add_tensor(
            ctypes.c_void_p(host.data_ptr()), host.element_size(), outer, *host.shape[-2:]
        )
    )


def seconds(run, calls):
    start = time.perf_counter()
    run(calls)
    return (time.perf_counter() - start) / calls


def race(name, inputs, peer, work, unit, kernels):
    """`kernels` has, for each of Tessera's kernels, its begin function and then the arguments."""

    def run_peer(calls):
        for _ in range(calls):
            peer()
        torch.cuda.synchronize()

    wanted = peer().clone()
    for tensor in inputs:
        add(tensor)
    for begin, *options in kernels:
        begin(*options)
        add(torch.zeros_like(wanted))
        must(ours.run(1))
        got = torch.empty(wanted.shape, dtype=wanted.dtype)
        must(ours.read_result(ctypes.c_void_p(got.data_ptr()), ctypes.c_size_t(got.nbytes)))
        error = float((got.cuda().float() - wanted.float()).norm() / wanted.float().norm())
        calls = int(0.02 / seconds(run_peer, 5)) + 1
        turns = [
            (seconds(lambda n: must(ours.run(n)), calls), seconds(run_peer, calls))
            for _ in range(9)
        ]
        mine, theirs = (work / statistics.median(side) / 1e12 for side in zip(*turns, strict=True))
        verdict = "" if error < 1e-2 else " WRONG"
        print(
            f"{name} {options}: {mine:.3g} against {theirs:.3g} {unit}, "
            f"{mine / theirs:.3f}x, error {error:.0e}{verdict}"
        )
        ours.drop_tensors(1)
    ours.drop_tensors(len(inputs))


@triton.jit
def triton_product(a, b, c, N: tl.constexpr):
    """Square matrices, in tiles of 128 x 256 x 64 and bands of 8 tiles."""
    band, within = tl.program_id(0) // (N // 32), tl.program_id(0) % (N // 32)
    i = (band * 8 + within % 8) * 128 + tl.arange(0, 128)[:, None]
    j = within // 8 * 256 + tl.arange(0, 256)[None, :]
    total = tl.zeros((128, 256), tl.float32)
    for start in range(0, N, 64):
        k = start + tl.arange(0, 64)
        total = tl.dot(tl.load(a + i * N + k[None, :]), tl.load(b + k[:, None] * N + j), total)
    tl.store(c + i * N + j, total.to(tl.bfloat16))


def by_triton(a, b):
    c = torch.empty_like(a)
    triton_product[(c.numel() // (128 * 256),)](a, b, c, len(a), num_warps=8, num_stages=4)
    return c


def gemm():
    for n in (4096, 8192):
        a, b = random(n, n), random(n, n)
        c = torch.zeros(n, n, device="cuda")
        for name, adds, peer in (
            ("bf16 C = AB, cuBLAS", 0, partial(torch.matmul, a, b)),
            ("bf16 C = AB, Triton", 0, partial(by_triton, a, b)),
            ("f32 C += AB, cuBLAS", 1, partial(torch.addmm, c, a, b, out_dtype=c.dtype, out=c)),
        ):
            race(
                f"gemm {n}, {name}",
                (a, b),
                peer,
                2 * n**3,
                "TFLOP/s",
                [(ours.begin_product, 128, 256, 4, adds)],
            )


def softmax():
    for n in (8192, 131072):
        x = random(2**27 // n, n)
        peer = partial(torch.softmax, x, 1)
        race(f"softmax {n}, eager", (x,), peer, 2 * x.nbytes, "TB/s", [(ours.begin_softmax, n)])


SHAPES = ((16, 12, 1024, 64), (4, 16, 4096, 128))


def attention():
    for shape in SHAPES:
        q, k, v = (random(*shape) for _ in range(3))
        kernels = [(ours.begin_attention, shape[3], 128, 128, 8, 0, 0)]
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            peer = partial(scaled_dot_product_attention, q, k, v, is_causal=True)
            work = 2 * q.numel() * shape[2]
            race(f"attention {shape}, cuDNN", (q, k, v), peer, work, "TFLOP/s", kernels)


def window():
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention  # type: ignore

    flex, cap = torch.compile(flex_attention, dynamic=False), 30

    def capped(score, b, h, i, j):
        return cap * torch.tanh(score / cap)

    def within(width):
        return lambda b, h, i, j: (j <= i) & (i - j < width)

    for shape in SHAPES:
        q, k, v = (random(*shape) for _ in range(3))
        length, width = shape[2], shape[2] // 4
        mask = create_block_mask(within(width), None, None, length, length)
        peer = partial(flex, q, k, v, score_mod=capped, block_mask=mask)
        work = 4 * q.numel() * width * (1 - width / length / 2)
        kernels = [(ours.begin_attention, shape[3], 128, 128, 8, width, cap)]
        race(f"window {shape}, FlexAttention", (q, k, v), peer, work, "TFLOP/s", kernels)


print(torch.cuda.get_device_name())
cases = {case.__name__: case for case in (gemm, softmax, attention, window)}
for chosen in sys.argv[2:] or cases:
    cases[chosen]()
must(ours.finish())
