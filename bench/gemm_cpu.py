"""Times the built-in GEMM on CPUs beside NumPy's product in f32, with all cores for each.

Usage: gemm_cpu.py PROGRAM [SECONDS [ROUNDS]], where PROGRAM is build/bench/gemm_cpu

Each side runs in a process of its own, so that its idle threads never hinder the other. A figure is
the best of the rounds, each of which is a run of products that lasts about SECONDS.
"""

import os
import subprocess
import sys
import time

# M, N, K, and whether B is transposed
SHAPES = [
    (1, 16, 16, 0),
    (1, 256, 256, 0),
    (1, 1536, 576, 1),
    (1, 4096, 4096, 0),
    (1, 4096, 4096, 1),
    (2048, 1, 2048, 0),
    (8, 2048, 2048, 1),
    (16, 16, 16, 0),
    (64, 64, 64, 0),
    (256, 256, 256, 0),
    (256, 4096, 1024, 1),
    (1024, 1024, 1024, 0),
    (2048, 2048, 2048, 0),
]
DTYPES = ["bf16", "f16", "f32"]


def time_numpy(m: int, n: int, k: int, transposed: int, seconds: float) -> float:
    import numpy as np

    random = np.random.default_rng(1)
    a = random.random((m, k), np.float32)
    b = random.random((n, k), np.float32).T if transposed else random.random((k, n), np.float32)
    c, matmul, count = a @ b, np.matmul, 2
    while True:
        start = time.perf_counter()
        for _ in range(count):
            matmul(a, b, c)
        elapsed = time.perf_counter() - start
        if elapsed >= seconds:
            return elapsed / count
        count *= 2


def main() -> None:
    if sys.argv[1] == "numpy":
        m, n, k, transposed = map(int, sys.argv[2:6])
        print(time_numpy(m, n, k, transposed, float(sys.argv[6])))
        return
    program, seconds, rounds = [*sys.argv[1:], *["0.2", "3"][len(sys.argv) - 2 :]]
    commands = {"NumPy": [sys.executable, __file__, "numpy"]}
    commands |= {dtype: [program, dtype] for dtype in DTYPES}
    print(f"{'M x N x K':24} {'NumPy, us':>10}", *(f"{dtype:>6}" for dtype in DTYPES))
    for shape in SHAPES:
        best = dict.fromkeys(commands, float("inf"))
        for name, command in [*commands.items()] * int(rounds):
            arguments = [*command, *map(str, shape), seconds]
            output = subprocess.check_output(arguments, env=os.environ | {"TSR_GPU": "off"})
            best[name] = min(best[name], float(output))
        title = " x ".join(map(str, shape[:3])) + (", B^T" if shape[3] else "")
        speeds = (f"{best['NumPy'] / best[dtype]:5.2f}x" for dtype in DTYPES)
        print(f"{title:24} {best['NumPy'] * 1e6:10.2f}", *speeds, flush=True)


if __name__ == "__main__":
    main()
