"""Times array programs on CPUs, beside NumPy, JAX and torch.compile, and compares their results.

Each side runs in a process of its own, so that no library's idle threads slow another. A time is
the best of several rounds. A round is a dependent chain of calls, whose result is then read.
"""

import argparse
import fnmatch
import functools
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

import later_programs  # noqa: F401 (it adds to PROGRAMS)
import numpy as np
from operations import OPERATIONS
from programs import PROGRAMS, Program
from sides import SIDES, Side

CASES = PROGRAMS | OPERATIONS
SKIPPED = 77
CALLS = {"large": 4, "tiny": 200}
CHECKED_CALLS, SAMPLE = 2, 1 << 12
PEERS = ("numpy", "jax", "torch", "compile")
TWO_RANKS = ("eager2", "jit2")

# Each column is the speed of a side, relative to the best of some others.
COLUMNS = [
    ("eager", ("numpy",)),
    ("eager", ("torch",)),
    ("jit", ("numpy",)),
    ("jit", ("numpy", "jax")),
    ("jit", ("compile",)),
    ("eager2", ("eager",)),
    ("jit2", ("jit",)),
]

# Without these, glibc gives large arrays back to the system, and the peers spend most of their time
# on page faults.
KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 33),
    "MALLOC_ARENA_MAX": "1",
}

# ---- In the process of one side ----


def samples_of(arrays: list[Any]) -> dict[str, Any]:
    flat = [np.asarray(x).ravel() for x in arrays]
    return {f"array{i}": x[:: x.size // SAMPLE | 1].astype(complex) for i, x in enumerate(flat)}


def measure_operation(side: Side, program: Program, size: str, rounds: int) -> dict[str, Any]:
    """Returns the seconds of a call, and a sample of its result."""
    step = side.compile(functools.partial(program.step, side.xp), 0)
    arrays = [side.asarray(x) for x in program.inputs(program.sizes[size])]
    x, y = map(program.view, arrays) if program.view else arrays

    def seconds_of(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            result = step(x, y)
        side.wait(result)
        return (time.perf_counter() - start) / calls

    # A large result is awaited each time, since one that is dropped need never be computed.
    calls = CALLS[size] if size == "tiny" else 1
    samples = samples_of([step(x, y)])
    times: list[float] = []
    for _ in range(side.warm_up_calls):
        seconds_of(calls)
    while len(times) < 4 * rounds and sum(times) * calls < rounds * 1e-3:
        times.append(seconds_of(calls))
    return samples | {"seconds": min(times)}


def measure_chain(side: Side, program: Program, size: str, rounds: int) -> dict[str, Any]:
    """Returns the seconds of a call, and a sample of each array after the first calls."""
    source = program.functional if side.is_functional else program.step
    updated = len(source(SIDES["numpy"]().xp, *program.inputs(program.sizes["tiny"])) or ())
    step = side.compile(functools.partial(source, side.xp), updated)
    arrays = [side.asarray(x) for x in program.inputs(program.sizes[size])]

    def seconds_of(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            arrays[:updated] = step(*arrays) or ()
        side.wait(arrays)
        float(arrays[0][(0,) * arrays[0].ndim])
        return (time.perf_counter() - start) / calls

    seconds_of(CHECKED_CALLS)
    return samples_of(arrays) | {"seconds": min(seconds_of(CALLS[size]) for _ in range(rounds))}


def record_path(options: argparse.Namespace, side: str, name: str) -> pathlib.Path:
    return pathlib.Path(options.keep, f"{options.size}-{name}-{side}.npz")


def run_side(options: argparse.Namespace) -> int:
    try:
        side = SIDES[options.child.removesuffix("2")]()
    except ImportError as error:
        print(f"skipped: {options.child}: {error}")
        return SKIPPED
    for name in options.programs:
        measure = measure_chain if CASES[name].is_chain else measure_operation
        record = measure(side, CASES[name], options.size, options.rounds)
        if side.is_first_rank:
            np.savez(record_path(options, options.child, name), **record)
    return 0


# ---- In the first process ----


def start_side(options: argparse.Namespace, side: str) -> bool:
    """Runs a side to its end. Returns whether it either succeeded or was skipped."""
    command = [sys.executable, *sys.argv, "--keep", options.keep, "--child", side]
    environment = os.environ | {"TSR_GPU": "off", "JAX_PLATFORMS": "cpu"}
    if side in PEERS:
        environment |= KEEP_FREED_MEMORY
    if side in TWO_RANKS:
        command = [options.launcher, "-n", "2", *command]
    for name in options.programs:
        record_path(options, side, name).unlink(missing_ok=True)
    return subprocess.run(command, env=environment).returncode in (0, SKIPPED)


def differs(record: Any, expected: Any, tolerance: float) -> bool:
    return not all(
        np.linalg.norm(record[key] - expected[key]) <= tolerance * np.linalg.norm(expected[key])
        for key in expected
        if key != "seconds"
    )


def report(options: argparse.Namespace) -> bool:
    """Prints the table, and returns whether all results agree."""
    times: dict[str, dict[str, float]] = {}
    wrong = []
    for name in options.programs:
        paths = {side: record_path(options, side, name) for side in (*SIDES, *TWO_RANKS)}
        records = {side: dict(np.load(path)) for side, path in paths.items() if path.exists()}
        times[name] = {side: float(record["seconds"]) for side, record in records.items()}
        for side, record in records.items():
            first = next(iter(records))
            if differs(record, records[first], CASES[name].tolerance):
                wrong.append(f"WRONG: {name} differs between {side} and {first}")

    sides = [side for side in (*SIDES, *TWO_RANKS) if any(side in row for row in times.values())]
    ratios = {
        f"{ours}/{'|'.join(others)}": {
            name: min(row[other] for other in others) / row[ours]
            for name, row in times.items()
            if {ours, *others} <= set(row)
        }
        for ours, others in COLUMNS
    }
    ratios = {title: column for title, column in ratios.items() if column}

    def line(title: str, left: list[str], right: list[str]) -> None:
        cells = [f"{cell:>9}" for cell in left or [""] * len(sides)]
        cells += [f"{cell:>{max(len(of), 13)}}" for cell, of in zip(right, ratios, strict=True)]
        print(f"{title:{max(14, *map(len, times))}}", *cells)

    def cell(row: dict[str, float], key: str, scale: float, digits: int) -> str:
        return f"{row[key] * scale:.{digits}f}" if key in row else "-"

    print(f"Microseconds of a call on {options.size} inputs, and ratios of speeds")
    line("", sides, list(ratios))
    for name, row in times.items():
        left = [cell(row, side, 1e6, 2 if options.size == "tiny" else 0) for side in sides]
        line(name, left, [cell(column, name, 1, 2) for column in ratios.values()])
    columns = list(ratios.values())
    line("geometric mean", [], [f"{statistics.geometric_mean(c.values()):.2f}" for c in columns])
    line("worst", [], [f"{min(c.values()):.2f}" for c in columns])
    line("", [], [min(c, key=c.__getitem__) for c in columns])
    for message in wrong:
        print(message)
    return not wrong


def main() -> int:
    sides = [*SIDES, *TWO_RANKS]
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="programs:\n" + "".join(f"  {n:15} {p.step.__doc__}\n" for n, p in PROGRAMS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "programs",
        nargs="*",
        default=list(PROGRAMS),
        help="names or patterns, by default of all the programs. Single operations have names "
        "like add:float32:strided, so '*:*' stands for them all.",
    )
    parser.add_argument("--size", choices=list(CALLS), default="large")
    parser.add_argument(
        "--sides",
        default="numpy,jax,compile,eager,jit",
        help=f"of {', '.join(sides)}; torch is eager, compile is torch.compile, and the last two "
        "run on two ranks (default: %(default)s)",
    )
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--keep", help="a folder for the figures, whose old ones are shown too")
    parser.add_argument("--launcher", default="tsr-launch")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    chosen = [side for side in options.sides.split(",") if side]
    matches = {pattern: fnmatch.filter(CASES, pattern) for pattern in options.programs}
    if unknown := {each for each in matches if not matches[each]} | set(chosen) - set(sides):
        parser.error(f"there is no such program or side: {', '.join(sorted(unknown))}")
    options.programs = list(dict.fromkeys(name for each in matches.values() for name in each))
    if set(chosen) & set(TWO_RANKS) and set(options.programs) & set(OPERATIONS):
        parser.error("single operations are timed only on one rank")
    if options.child:
        return run_side(options)
    with tempfile.TemporaryDirectory() as folder:
        options.keep = options.keep or folder
        os.makedirs(options.keep, exist_ok=True)
        succeeded = [start_side(options, side) for side in chosen]
        return 0 if report(options) and all(succeeded) else 1


if __name__ == "__main__":
    sys.exit(main())
