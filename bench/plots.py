"""The plots of bench/report.py."""

import math
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib import pyplot, ticker  # type: ignore

pyplot.switch_backend("svg")
# Text stays text, and the same data gives the same file.
pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tessera", "font.size": 9})

STYLES = {
    "Tessera": ("#d55e00", "o"),
    "GCC OpenMP": ("#0072b2", "s"),
    "GCC OpenMP, one thread": ("#56b4e9", "s"),
    "LLVM OpenMP": ("#009e73", "^"),
    "GCC omp for": ("#332288", "P"),
    "LLVM omp for": ("#999933", "X"),
    "StarPU": ("#cc79a7", "D"),
    "Open MPI": ("#333333", "v"),
}


class Summary(NamedTuple):
    median: float
    least: float
    most: float


Curve = list[tuple[float, Summary]]


def save(figure: Any, path: Path, title: str) -> None:
    """With one legend for all its panels."""
    entries: dict[str, Any] = {}
    for panel in figure.axes:
        handles, labels = panel.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    height = figure.get_figheight()
    columns = min(len(entries), 5 if figure.get_figwidth() > 8 else 3)
    legend_inches = 0.15 + 0.2 * math.ceil(len(entries) / columns)
    figure.suptitle(title, y=1 - 0.1 / height)
    figure.legend(entries.values(), entries.keys(), loc="lower center", ncol=columns, frameon=False)
    figure.tight_layout(rect=(0, legend_inches / height, 1, 1))
    figure.savefig(path, metadata={"Date": None, "Creator": None})
    pyplot.close(figure)


def draw_times(path: Path, title: str, times: dict[str, dict[str, Summary]]) -> None:
    figure, panel = pyplot.subplots(figsize=(7.5, 1.9 + 0.45 * len(times)))
    # A range that has no end runs past all the others.
    ends = [end for systems in times.values() for time in systems.values() for end in time]
    edge = 2 * max(filter(math.isfinite, ends), default=1)
    for row, systems in enumerate(times.values()):
        for place, (system, time) in enumerate(systems.items()):
            colour, marker = STYLES[system]
            y = row + 0.17 * (place - (len(systems) - 1) / 2)
            panel.plot([time.least, min(time.most, edge)], [y, y], color=colour, linewidth=1)
            panel.plot(time.median, y, marker, color=colour, markersize=4.5, label=system)
        panel.axhline(row + 0.5, color="0.85", linewidth=0.5)
    panel.set_yticks(range(len(times)), list(times))
    panel.set_ylim(len(times) - 0.5, -0.5)
    panel.set_xscale("log")
    panel.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 3)))
    panel.xaxis.set_major_formatter(ticker.EngFormatter(unit="s"))
    panel.xaxis.set_minor_formatter(ticker.NullFormatter())
    panel.grid(axis="x", color="0.9")
    save(figure, path, f"{title}: median and range; less is better")


def draw_efficiency(path: Path, cases: dict[str, dict[str, Curve]]) -> None:
    columns = min(len(cases), 4)
    rows = math.ceil(len(cases) / columns)
    figure = pyplot.figure(figsize=(max(7.5, 2.7 * columns), 0.9 + 2.1 * rows))
    first = None
    for number, (case, systems) in enumerate(cases.items()):
        panel = figure.add_subplot(rows, columns, number + 1, sharex=first)
        first = first or panel
        for system, curve in systems.items():
            colour = STYLES[system][0]
            tasks = [task for task, _ in curve]
            middle, least, most = zip(*(efficiency for _, efficiency in curve), strict=True)
            panel.plot(tasks, middle, color=colour, linewidth=1.4, label=system)
            panel.fill_between(tasks, least, most, color=colour, alpha=0.18, linewidth=0)
        panel.axhline(50, color="0.4", linewidth=0.7, linestyle="--")
        panel.set(title=case, xscale="log", ylim=(0, 100))
        panel.xaxis.set_major_formatter(ticker.FormatStrFormatter("%g"))
        panel.xaxis.set_minor_locator(ticker.NullLocator())
        if number % columns == 0:
            panel.set_ylabel("% of the peak rate")
        if number >= len(cases) - columns:
            panel.set_xlabel("µs a task")
    save(figure, path, "Task Bench: median and range. METG(50%) is where a curve meets the dashes")


def draw_memory(path: Path, cases: dict[str, list[tuple[float, float]]]) -> None:
    figure, panel = pyplot.subplots(figsize=(7.5, 4.5))
    for case, marks in cases.items():
        panel.plot(*zip(*marks, strict=True), label=case)
    panel.set(xlabel="millions of launches", ylabel="resident MiB")
    panel.set_ylim(0, 1.1 * panel.get_ylim()[1])
    save(figure, path, "Memory over launches with no wait")
