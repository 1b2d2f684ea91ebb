"""Usage: test_analysis.py TSR_REPORT. Figures and findings, of profiles that are made by hand."""

import itertools
import sys
import unittest

from traces import Report, Trace, relay

PROGRAM = sys.argv.pop(1)
CAUSES = ["task", "transfer", "copy", "launch", "delay", "program", "wait", "other rank"]
GPU = ("stream", 0)


def report(trace, *options):
    return Report(PROGRAM, trace.text(), *options)


def path_of(data):
    """The µs on the critical path, by cause, name and rank."""
    return {
        (CAUSES[each["cause"]], data["labels"][each["label"]]["name"], each["rank"]): time / 1000
        for each in data["accounts"]
        if (time := each["onPath"]) > 100
    }


def lost_by(rank):
    return {CAUSES[cause]: time / 1000 for cause, time in enumerate(rank["lost"]) if time}


def steps(lengths, workers=1, sizes=None, on=None, **about):
    """Ten launches, with a wait after each. `lengths(step)` has each rank's points' times."""
    trace = Trace(len(lengths(0)), workers, **about)
    now = 0
    for step in range(10):
        trace.launch("step", "main.c:7", now, now + 1)
        ends = []
        for rank, points in enumerate(lengths(step)):
            free = [now + 1] * workers
            for point, length in enumerate(points):
                start, size = free[point % workers], sizes[rank] if sizes else 1000
                free[point % workers] += length
                track = on or ("worker", point % workers)
                trace.task(rank, start, start + length, track, bytes=size)
            ends += free
        trace.wait(now + 1, max(ends))
        now = max(ends)
    return trace


def exchanges(size, **args):
    """Two ranks that work for 1 ms, and then wait as long for each other's data."""
    trace = Trace(2)
    nodes = [0, 0]
    for start in range(1, 20000, 2000):
        trace.launch("step", "main.c:7")
        came = [
            trace.message(r, 1 - r, start, start + 1000, size, [nodes[r]], **args) for r in (1, 0)
        ]
        nodes = [
            trace.task(r, start + 1000, start + 2000, after=[came[r]], bytes=1e7) for r in (0, 1)
        ]
    return trace


class Figures(unittest.TestCase):
    def test_the_path_crosses_ranks_by_a_message(self):
        expected = {
            ("launch", "make", 0): 10,
            ("task", "make", 0): 400,
            ("delay", "make", 0): 10,
            ("transfer", "make", 1): 160,
            ("delay", "make", 1): 20,
            ("task", "use", 1): 400,
        }
        self.assertEqual(path_of(report(relay()).data), expected)

    def test_every_idle_moment_has_one_cause(self):
        first, second = report(relay()).data["ranks"]
        self.assertEqual((first["busy"], second["busy"]), (400e3, 600e3))
        expected = {"launch": 10, "delay": 30, "transfer": 160, "other rank": 400}
        self.assertEqual(lost_by(first), expected)
        self.assertEqual(lost_by(second), {"launch": 30, "delay": 290, "transfer": 80})

    def test_traffic_hiding_and_memory(self):
        data = report(relay()).data
        self.assertEqual(data["traffic"]["flows"], [[0, 1, 5000, 1]])
        self.assertEqual(
            [(r["moving"], r["hidden"]) for r in data["ranks"]], [(0, 0), (160e3, 80e3)]
        )
        self.assertEqual(data["memory"]["host"], [[[3, 4000]], [[300, 9000], [451, 2000]]])

    def test_a_worker_that_copies_a_large_message_in_is_not_just_late(self):
        for size, cause in (1e6, "transfer"), (100, "delay"):
            trace = Trace(2)
            trace.launch("step", "main.c:7")
            trace.task(1, 0.002, 100)
            trace.message(0, 1, 150, 450, size)
            trace.task(1, 500, 1000)
            data = report(trace).data
            self.assertEqual(lost_by(data["ranks"][1])[cause], 300 if size > 100 else 400)
            self.assertEqual(path_of(data).get(("transfer", "u", 1)), 300 if size > 100 else None)

    def test_a_task_within_a_launch_is_not_launching(self):
        trace = Trace(1)
        trace.launch("quick", "main.c:3", 0, 100)
        trace.slice(0, ["program"], "task", "quick", 20, 90, launch=1)
        data = report(trace).data
        self.assertEqual(path_of(data), {("launch", "quick", 0): 30, ("task", "quick", 0): 70})
        self.assertEqual(lost_by(data["ranks"][0]), {"launch": 30})

    def test_a_wait_that_ends_with_its_launch_did_not_wait_for_that(self):
        trace = Trace(1)
        trace.launch("step", "main.c:3", 0, 100)
        trace.wait(40, 100)
        trace.task(0, 100, 300)
        expected = {("launch", "step", 0): 40, ("wait", "wait", 0): 60, ("task", "step", 0): 200}
        self.assertEqual(path_of(report(trace).data), expected)

    def test_nccl_waits_for_its_last_rank(self):
        trace = Trace(2, gpu="NVIDIA H100 80GB HBM3")
        trace.launch("gemm", "main.c:5")
        for rank, end in (0, 100), (1, 700):
            done = trace.task(rank, 0.002, end, GPU)
            args = {"after": [done], "collective": "all_reduce", "to": [[1 - rank, 64]]}
            trace.work(rank, GPU, "nccl", "c", end, 801 - rank, bytes=64, **args)
        data = report(trace).data
        self.assertEqual(path_of(data), {("task", "gemm", 1): 699.998, ("transfer", "c", 0): 101})
        self.assertEqual(data["traffic"]["flows"], [[0, 1, 64, 1], [1, 0, 64, 1]])
        self.assertEqual([rank["moving"] for rank in data["ranks"]], [101e3, 100e3])

    def test_roofs_are_only_of_the_very_card(self):
        cards = {
            "NVIDIA H100 80GB HBM3": 989e12,
            "NVIDIA A100-SXM4-80GB": 312e12,
            "NVIDIA A10": 125e12,
            "NVIDIA H100 PCIe": 0,
            "NVIDIA GB200": 0,
            "NVIDIA A10G": 0,
        }
        for name, flops in cards.items():
            self.assertEqual(report(relay(gpu=name)).data["gpuRoof"]["flops"], flops, name)
        roof = report(relay(), "--roof", "50,12.5").data["workerRoof"]
        self.assertEqual((roof["flops"], roof["bytes"]), (50e9, 12.5e9))

    def test_the_roofline_leaves_out_a_first_call_on_a_gpu(self):
        trace = Trace(1, gpu="T4")
        trace.launch("gemm", "main.c:5")
        for start, end in (900, 910), (1, 900), (910, 930):
            trace.task(0, start, end, GPU, flops=5e6)
        task = report(trace).data["labels"][-1]
        self.assertEqual((task["flops"], task["timed"], task["time"]), (1e7, 30e3, 929e3))

    def test_many_ranks_share_the_cells_of_the_matrix(self):
        trace = Trace(300)
        trace.launch("step", "main.c:7")
        for source in 297, 299:
            trace.message(source, 4, 10, 20, 100)
        self.assertEqual(report(trace).data["traffic"], {"group": 3, "flows": [[99, 1, 200, 2]]})


class Findings(unittest.TestCase):
    def check(self, trace, title, *parts):
        made = report(trace)
        self.assertEqual(made.titles, [title], made.said)
        for part in parts:
            self.assertIn(part, made.said)

    def test_healthy(self):
        trace = steps(lambda step: [[1000 + 30 * ((rank + step) % 4)] * 4 for rank in range(4)], 2)
        self.check(trace, "No bottleneck", "8 workers ran tasks for 96%", '"step" (main.c:7)')

    def test_a_slow_rank(self):
        trace = steps(lambda _: [[1000], [1000], [3000], [1000]])
        for rank, about in enumerate(trace.about):
            about["host"] = f"n{rank // 2}"
        self.check(trace, "A slow rank", "Rank 2 on n1 takes 3.00 ms", "3.0 times", "costs 50%")

    def test_half_the_ranks_are_slow(self):
        trace = steps(lambda _: [[1000], [1000], [3000], [3000]])
        self.check(trace, "A slow rank", "3.0 times", "1 other rank", "costs 33%")

    def test_uneven_pieces(self):
        trace = steps(lambda _: [[3000], [1000], [1000]], sizes=[3e6, 1e6, 1e6])
        self.check(trace, "Uneven pieces", "3.00 MB on rank 0 and 1.00 MB")

    def test_points_that_pile_up(self):
        trace = steps(lambda _: [[1000], [1000] * 6, [1000], []])
        self.check(trace, "A bad placement", "Rank 1 runs 75%", "fair share is 25%", "costs 67%")

    def test_a_straggler_that_moves_about(self):
        trace = steps(lambda step: [[1000 + 2000 * (rank == step % 5)] for rank in range(5)])
        self.check(trace, "Uneven work", "median time is 1.00 ms, and its longest 3.00 ms")

    def test_several_small_imbalances_add_up(self):
        trace = Trace(2)
        trace.launch("step", "main.c:7")
        trace.task(0, 1, 6001)
        node = trace.task(1, 1, 8001)
        trace.launch("last", "main.c:8")
        trace.task(1, 8001, 9801, after=[node])
        self.check(trace, "Uneven work", "With others like it, that costs 19%")

    def test_a_chain(self):
        trace = Trace(2, 2)
        node = 0
        for start in range(1, 20000, 1000):
            trace.launch("link", "main.c:4")
            node = trace.task(1, start, start + 1000, after=[node])
        self.check(trace, "A serial chain", '"link" (main.c:4)', "rank 1: 20 calls", "costs 75%")

    def test_independent_calls_on_one_rank_are_no_chain(self):
        trace = Trace(2)
        for start in range(1, 20000, 1000):
            trace.launch("alone", "main.c:4")
            trace.task(1, start, start + 1000)
        self.check(trace, "A bad placement", "Rank 1 runs 100%")

    def test_too_few_points(self):
        self.check(steps(lambda _: [[1000], [1000]], 4), "Too few points", "2 points for 8 workers")

    def test_small_tasks(self):
        trace = Trace(1)
        for start in range(0, 1000, 4):
            trace.launch("tiny", "main.c:8", start, start + 3)
            trace.task(0, start + 3, start + 4)
        self.check(trace, "Tasks that are too small", "only 1.00 µs", "250 points", "costs 75%")

    def test_a_launch_that_waits_for_other_ranks_is_part_of_launching(self):
        trace = Trace(1)
        for start in range(0, 2000, 10):
            trace.wait(start, start + 6, "main.c:8")
            trace.launch("tiny", "main.c:8", start + 6, start + 9)
            trace.task(0, start + 9, start + 10)
        self.check(trace, "Tasks that are too small", "costs 90%")

    def test_short_tasks_that_cost_little_are_healthy(self):
        self.check(steps(lambda _: [[1] * 200] * 2), "No bottleneck")

    def test_a_start_up_does_not_make_tasks_small(self):
        trace = Trace(2, gpu="T4")
        trace.launch("step", "src/main.c:7")
        nodes = [0, 0]
        for start, rank in itertools.product(range(50000, 52000, 10), (0, 1)):
            nodes[rank] = trace.task(rank, start, start + 10, GPU, after=[nodes[rank]])
        self.check(trace, "One long delay", '"step" (main.c:7)', "NCCL", "96% of the GPUs' time")

    def test_one_long_call_does_not_make_a_rank_slow(self):
        self.check(steps(lambda step: [[1000], [9000 if step == 0 else 1000]]), "Uneven work")

    def test_late_starts(self):
        trace = Trace(1)
        trace.launch("step", "main.c:7")
        node = 0
        for start in range(1000, 20000, 2000):
            node = trace.task(0, start, start + 1000, after=[node])
        self.check(trace, "Late starts", '"step" (main.c:7)', "costs 50%")

    def test_data_that_is_far(self):
        self.check(exchanges(1e7), "A bad placement", "far from its data: 100%", 'Region "u"')

    def test_a_halo_or_a_collective_is_no_bad_placement(self):
        title = "Transfers that are not hidden"
        self.check(exchanges(1e5), title, 'for "step" (main.c:7)', 'transfer of "u"', "costs 50%")
        self.check(exchanges(1e7, collective="all_to_all"), title, "the all_to_all of")
        self.check(exchanges(8), title, "latency")

    def test_transfers_that_no_launch_made(self):
        title = "Transfers that are not hidden"
        read = exchanges(8, launch=0, collective="all_reduce", name="control")
        self.check(read, title, 'The all_reduce of "control", for a call such as', "of 8 bytes")
        self.check(exchanges(0, launch=0, name="tsr_control"), title, "The runtime's own messages")

    def after_a_prelude(self, make, **about):
        """One rank, with 1 ms of work after 3 ms of whatever `make` adds."""
        trace = Trace(1, **about)
        node = make(trace)
        trace.task(0, 3000, 4000, GPU if about else ("worker", 0), after=[node or 0])
        return trace

    def test_what_comes_before_the_work(self):
        def prelude(trace, *work, **args):
            trace.launch("first", "main.c:2")
            node = trace.work(0, *work, 1, 3000, **args) if work else None
            trace.launch("step", "main.c:7")
            return node

        def waiting(trace):
            trace.wait(0, 3000, "main.c:5")
            trace.launch("step", "main.c:7", 2999.9, 3000)

        gpu = {"gpu": "T4"}
        cases = [
            (
                "The program's own code",
                "before main.c:7",
                {},
                lambda t: t.launch("s", "main.c:7", 2999),
            ),
            ("Slow launches", '"s" (main.c:7)', {}, lambda t: t.launch("s", "main.c:7", 0, 3000)),
            ("One long delay", "did not start for 3.00 ms", {}, prelude),
            ("A wait for something else", "at main.c:5", {}, waiting),
            (
                "A task with effects",
                '"first"',
                {},
                lambda t: prelude(t, ["effects"], "task", "first"),
            ),
            (
                "A task on the CPU",
                '"first"',
                gpu,
                lambda t: prelude(t, ["worker"], "task", "first"),
            ),
            (
                "Copies",
                'Uploading 2.00 MB of region "u"',
                gpu,
                lambda t: prelude(t, GPU, "copy", "u", what="upload", bytes=2e6),
            ),
        ]
        for title, part, about, make in cases:
            with self.subTest(title):
                self.check(self.after_a_prelude(make, **about), title, part, "costs 75%")

    def test_idle_workers_beside_a_busy_gpu_are_healthy(self):
        trace = steps(lambda _: [[1000]] * 2, 16, on=GPU, gpu="T4")
        self.check(trace, "No bottleneck", "2 GPUs ran tasks for 100%")

    def test_what_was_not_recorded_is_not_idleness(self):
        trace = steps(lambda _: [[1000]] * 3)
        trace.about[1].update(end="full", until=3003)
        trace.events[1] = [event for event in trace.events[1] if event.get("ts", 0) < 3003]
        trace.about[2] = {}
        parts = "Rank 1 ran out of room", "first 3.00 ms", "no records of rank 2", "2 workers"
        self.check(trace, "No bottleneck", *parts)

    def test_a_job_that_was_cut_names_what_ran(self):
        trace = steps(lambda _: [[1000]] * 2, crowded=True, end="cut")
        trace.task(1, 10010, 10500, unfinished=True)
        parts = '"step" (main.c:7) was still running on rank 1', "Ranks shared cores"
        self.check(trace, "No bottleneck", "before ranks 0 and 1 finalized", *parts)

    def test_no_rank_of_a_job_that_was_cut_is_singled_out(self):
        trace = steps(lambda _: [[1000]] * 6, end="cut")
        for rank in 4, 1, 2:
            trace.task(rank, 10010, 10500, unfinished=True)
        trace.launch("late", "main.c:8", 10010, 10011)
        trace.task(5, 10020, 10500, unfinished=True)
        parts = (
            "before ranks 0, 1, 2 and 3 others finalized",
            '"step" (main.c:7) was still running on ranks 1, 2 and 4.',
            '"late" (main.c:8) was still running on rank 5.',
        )
        self.check(trace, "No bottleneck", *parts)

    def test_a_job_with_no_launch(self):
        made = report(Trace(2))
        self.assertEqual((made.status, made.said), (0, "Nothing was launched.\n"))


unittest.main()
