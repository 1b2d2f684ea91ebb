"""Times models and their parts beside PyTorch and JAX, and compares the results.

The models have published shapes and random weights. Each side is a process of its own, which starts
with empty caches of compiled code. The sides then take turns at rounds. A ratio is the best peer's
time over the side's within a round, and figures are medians. Nothing here has run on a GPU yet.
"""

import argparse
import importlib.util
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from cases import CASES, Case, Job

ROUNDS = 7
PACKAGES = {"torch": ("torch", "safetensors"), "jax": ("jax", "safetensors"), "tessera": ()}
SHOWS_START = "decode", "train"  # the kinds whose first result and memory are reported


def serve(kind: str, side: str, folder: Path) -> None:
    """Reports its first result, then a round's time for each line of input, and then its memory."""
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Libraries print too.
    library, mode, precision = side.split("/")
    module = importlib.import_module(f"with_{library}")
    config = json.loads((folder / "config.json").read_text())
    work = getattr(module, kind)(Job(folder, config, mode, precision))
    start = time.perf_counter()
    result = work.result()
    seconds = time.perf_counter() - start
    if kind == "train":  # The later losses show the updates.
        result = [result, work.result(), work.result()]
    print(json.dumps([seconds, result]), file=answers)
    for _ in sys.stdin:
        print(work.seconds(), file=answers)
    resident = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print((library != "tessera" and module.peak_gpu_memory()) or resident, file=answers)


class Server:
    """The process of a side."""

    def __init__(self, kind: str, side: str, folder: Path, **settings: str) -> None:
        cache = folder / side
        for name in (
            "XDG_CACHE_HOME", "CUDA_CACHE_PATH", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR",
            "JAX_COMPILATION_CACHE_DIR",
        ):  # fmt: skip
            settings[name] = str(cache / name)
        # glibc keeps freed memory, without which the peers fault in each result's pages.
        settings |= {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
        settings |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        self.side = side
        self.process: Any = subprocess.Popen(
            [sys.executable, __file__, "--serve", kind, side, str(folder)],
            env=os.environ | settings,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.first_seconds, self.result = self.answer()

    def answer(self) -> Any:
        return json.loads(self.process.stdout.readline() or sys.exit(f"{self.side} failed"))

    def time_round(self) -> Any:
        time.sleep(0.05)  # The threads of the side before stop spinning.
        print(file=self.process.stdin, flush=True)
        return self.answer()

    def finish(self) -> Any:
        """Returns its peak memory."""
        self.process.stdin.close()
        peak = self.answer()
        self.process.wait()
        return peak


def describe_start(kind: str, cold: Server, folder: Path) -> str:
    """Starts the side again, now that its caches are warm."""
    stats = folder / "stats.json"
    warm = Server(kind, cold.side, folder, TSR_STATS=str(stats))
    peak = warm.finish()
    if cold.side.startswith("tessera"):
        peak = json.loads(stats.read_text())["peak_gpu_memory"] or peak
    return f"{cold.first_seconds:9.1f}{warm.first_seconds:9.1f}{peak / 2**30:7.2f}"


def run_case(case: Case, config: Any, sides: list[str], folder: Path) -> bool:
    """Prints a line for each side, and returns whether their results agree."""
    (folder / "config.json").write_text(json.dumps(config))
    if "model_type" in config:
        writer = Path(__file__).with_name("with_tessera.py")
        subprocess.run([sys.executable, writer, folder], check=True)
    servers = [Server(case.kind, side, folder) for side in sides]
    # The first round is not counted.
    rounds = np.array([[server.time_round() for server in servers] for _ in range(1 + ROUNDS)])[1:]
    for server in servers:
        server.finish()

    starts = f"{'cold, s':>9}{'warm, s':>9}{'GiB':>7}" if case.kind in SHOWS_START else ""
    print(f"  {'':<22}{'ms':>10}{'ratio':>7}{'error':>8}{starts}")
    times, reference, agrees = np.median(rounds, 0), np.array(servers[0].result), True
    for number, server in enumerate(servers):
        precision = server.side.split("/")[2].replace("fp8", "bf16")
        peers = [
            n for n, side in enumerate(sides) if side.endswith(precision) and "tessera" not in side
        ]
        best = min(peers, key=lambda n: times[n], default=0)
        ratio = np.median(rounds[:, best] / rounds[:, number])
        error = np.linalg.norm(server.result - reference) / np.linalg.norm(reference)
        is_right = error < (1e-4 if precision == "f32" else case.tolerance)
        agrees &= bool(is_right)
        line = f"  {server.side:<22}{1e3 * times[number]:10.4g}{ratio:7.2f}{error:8.0e}"
        line += describe_start(case.kind, server, folder) if starts else ""
        print(line if is_right else f"{line}  WRONG", flush=True)
    return agrees


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--sides", default="", help="parts of their names, as in tessera,eager/f32")
    args = parser.parse_args()
    if unknown := {*args.cases} - {*CASES}:
        parser.error(f"there is no case {', '.join(sorted(unknown))}")
    probe = [sys.executable, "-c", "import tessera; print(tessera.runtime.has_gpu())"]
    has_gpu = "True" in subprocess.check_output(probe, text=True)
    missing = [name for name in PACKAGES if not all(map(importlib.util.find_spec, PACKAGES[name]))]
    for name in missing:
        print(f"The sides of {name} are skipped: they need {' and '.join(PACKAGES[name])}")

    agreements = []
    for name in args.cases or CASES:
        case = CASES[name]
        config = case.on_gpu if has_gpu else case.on_cpus
        # A GPU's targets for models are in 16 bits, and only a GPU has CUDA graphs.
        unwanted = ("/f32" if case.kind in SHOWS_START else None) if has_gpu else "/graphs/"
        sides = [
            side
            for side in case.sides
            if any(part in side for part in args.sides.split(","))
            and side.split("/")[0] not in missing
            and not (unwanted and unwanted in side)
        ]
        if config is None or not sides:
            print(f"{name}: skipped, since {'it needs a GPU' if sides else 'no side is left'}")
            continue
        print(f"{name}{f' (the target is {case.target})' if has_gpu else ''}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            agreements.append(run_case(case, config, sides, Path(folder)))
    return int(not all(agreements)) if agreements else 77


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve(sys.argv[2], sys.argv[3], Path(sys.argv[4]))
    else:
        sys.exit(main())
