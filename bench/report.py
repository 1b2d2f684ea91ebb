#!/usr/bin/python3
"""Usage: bench/report.py RESULTS

Turns the logs that the benchmarks left under RESULTS/logs into CSV files and plots in RESULTS, and
prints each ratio beside its target.
"""

import csv
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import plots
from plots import Curve, Summary

TASK_PEERS = ("GCC OpenMP", "GCC OpenMP, one thread", "LLVM OpenMP", "StarPU")
GCC, STARPU, MPI = TASK_PEERS[:2], ("StarPU",), ("Open MPI",)
LOOP_PEERS = ("GCC omp for", "LLVM omp for")

# For each row: its title, and the most that Tessera's time may be of the best of some peers.
# A case whose name begins with the first string has that target.
# With None, the ratio is only shown.
Target = tuple[str, tuple[str, ...], float | None]
RACES: dict[str, tuple[str, list[Target]]] = {
    "overhead": (
        "An empty task",
        [
            ("stencil", GCC, 1 / 2),
            ("stencil", STARPU, 1 / 10),
            ("stencil", LOOP_PEERS, None),
            ("random", GCC, 1),
            ("random", STARPU, 1 / 5),
        ],
    ),
    "metg": ("METG(50%), one process", [("", TASK_PEERS, 1 / 2), ("", LOOP_PEERS, None)]),
    "metg_ranks": ("METG(50%), two ranks", [("", MPI, 2)]),
    "bandwidth": ("A piece between two ranks", [("", MPI, 1 / 0.9)]),
    "collectives_small": ("A small collective", [("", MPI, 1.5)]),
    "collectives_large": ("A large collective", [("", MPI, 1)]),
    "startup": ("An empty job", [("", MPI, 1 / 2)]),
}
WARM_UP = 0.1  # of the launches; the steady state is the rest
FLAT_KIB = 256  # the most that flat memory grows in it
IDLE_PERCENT = 1


@dataclass
class Run:
    runner: str
    seconds: float
    curve: list[tuple[int, float, float]]  # iterations, microseconds a task, efficiency


Race = dict[str, list[Run]]  # by system


def read_logs(results: Path, row: str) -> dict[str, str]:
    """By case, in the order of their names and then of the numbers in them."""
    paths = sorted(
        (results / "logs" / row).glob("*.log"),
        key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(9), path.stem),
    )
    return {path.stem: text for path in paths if (text := path.read_text())}


def parse_race(log: str) -> Race:
    race: Race = {}
    for entry in re.split(r"^## ", log, flags=re.MULTILINE)[1:]:
        heading, output = entry.split("\n", 1)
        system, runner = heading.split(": ", 1)
        seconds = float(re.findall(r"in ([0-9.]+|inf) seconds", output)[-1])
        points = re.findall(r"(\d+) iterations: +([0-9.]+) us a task, efficiency ([0-9.]+)", output)
        curve = [(int(n), float(task), float(efficiency)) for n, task, efficiency in points]
        race.setdefault(system, []).append(Run(runner, seconds, curve))
    return race


def summarise(values: Iterable[float]) -> Summary:
    ordered = sorted(values)
    return Summary(median(ordered), ordered[0], ordered[-1])


def efficiency_curve(runs: list[Run]) -> Curve:
    """A point for each length of kernel that most runs reached."""
    points = [point for run in runs for point in run.curve]
    curve = []
    for length in sorted({point[0] for point in points}):
        same = [point for point in points if point[0] == length]
        if 2 * len(same) > len(runs):
            curve.append((median(p[1] for p in same), summarise(100 * p[2] for p in same)))
    return curve


def write_csv(path: Path, heading: str, rows: Sequence[Sequence[object]]) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([heading.split(), *rows])


def show(time: Summary) -> str:
    units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")]
    scale, unit = next((pair for pair in units if time.median >= pair[0]), units[-1])
    middle, least, most = (f"{float(f'{seconds / scale:.3g}'):g}" for seconds in time)
    return f"{middle} {unit} ({least} to {most})"


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|")


def print_heading(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")


def met_or_short(met: bool) -> str:
    return "met" if met else "SHORT"


def print_ratios(title: str, case: str, times: dict[str, Summary], targets: list[Target]) -> None:
    for prefix, peers, most in targets:
        present = [peer for peer in peers if peer in times]
        if not case.startswith(prefix) or not present:
            continue
        best = min(present, key=lambda peer: times[peer].median)
        ours, theirs = times["Tessera"], times[best]
        ratio = ours.median / theirs.median
        cells = (show(ours), f"{best}: {show(theirs)}", f"{ratio:.{3 if ratio < 0.1 else 2}f}")
        target = ("", "") if most is None else (f"{most:.2f}", met_or_short(ratio <= most))
        print_row(f"{title}: {case}", *cells, *target)


def report_races(results: Path) -> None:
    samples: list[Sequence[object]] = []
    medians: list[Sequence[object]] = []
    points: list[Sequence[object]] = []
    if not any(read_logs(results, row) for row in RACES):
        return
    print_heading("Work", "Tessera", "Peer", "Ratio of times", "At most", "")
    curves = {}
    for row, (title, targets) in RACES.items():
        times = {}
        for case, log in read_logs(results, row).items():
            race = parse_race(log)
            times[case] = {
                system: summarise(run.seconds for run in runs) for system, runs in race.items()
            }
            print_ratios(title, case, times[case], targets)
            for system, runs in race.items():
                medians.append((row, case, system, *times[case][system], runs[0].runner))
                for turn, run in enumerate(runs):
                    samples.append((row, case, system, turn, run.seconds))
                    points += [(row, case, system, turn, *point) for point in run.curve]
            if race["Tessera"][0].curve:
                name = case + (", two ranks" if row == "metg_ranks" else "")
                curves[name] = {system: efficiency_curve(race[system]) for system in race}
        if times:
            plots.draw_times(results / f"{row}.svg", title, times)
    if curves:
        plots.draw_efficiency(results / "efficiency.svg", curves)
    write_csv(results / "samples.csv", "row case system turn seconds", samples)
    write_csv(results / "medians.csv", "row case system seconds least most runner", medians)
    heading = "row case system turn iterations microseconds efficiency"
    write_csv(results / "efficiency.csv", heading, points)


def report_steady(results: Path) -> None:
    rows: list[Sequence[object]] = []
    memory: dict[str, list[tuple[float, float]]] = {}
    for case, log in read_logs(results, "steady").items():
        if not memory:
            print_heading("With no wait", "Launches", "Memory", "Growth", "Allocations", "")
        pattern = r"rank (\d+): (\d+) launches, ([0-9.]+) s, (\d+) KiB, (\d+) allocations"
        marks = re.findall(pattern, log)
        rows += [(case, *mark) for mark in marks]
        most = growth = allocations = 0
        for rank in sorted({mark[0] for mark in marks}):
            own = [(int(n), int(kib), int(calls)) for r, n, _, kib, calls in marks if r == rank]
            steady = [mark for mark in own if mark[0] >= WARM_UP * own[-1][0]]
            most = max(most, *(kib for _, kib, _ in own))
            growth = max(growth, *(kib - steady[0][1] for _, kib, _ in steady))
            allocations += steady[-1][2] - steady[0][2]
            memory[f"{case}, rank {rank}"] = [(n / 1e6, kib / 1024) for n, kib, _ in own]
        met = growth <= FLAT_KIB and allocations == 0
        cells = (f"{int(marks[-1][1]):,}", f"{most / 1024:.1f} MiB", f"{growth} KiB")
        print_row(case, *cells, f"{allocations:,}", met_or_short(met))
    if memory:
        write_csv(results / "steady.csv", "case rank launches seconds kib allocations", rows)
        plots.draw_memory(results / "steady.svg", memory)


def report_idle(results: Path) -> None:
    rows = [
        (case, wait, float(percent))
        for case, log in read_logs(results, "idle").items()
        for wait, percent in re.findall(r"(.+): ([0-9.]+)% of a core", log)
    ]
    if not rows:
        return
    write_csv(results / "idle.csv", "case wait percent", rows)
    print_heading("A rank with nothing to do", "Of a core", "Under", "")
    for case, wait, percent in rows:
        met = percent < IDLE_PERCENT
        print_row(f"{case}: {wait}", f"{percent:.2f}%", f"{IDLE_PERCENT}%", met_or_short(met))


def main() -> None:
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    results = Path(sys.argv[1])
    if not (results / "logs").is_dir():
        sys.exit(f"report.py: no benchmark has left logs in {results}")
    print(f"The latest run of each case, from {results}:")
    report_races(results)
    report_steady(results)
    report_idle(results)


if __name__ == "__main__":
    main()
