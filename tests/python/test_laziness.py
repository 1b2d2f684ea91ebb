"""Whole programs on lazy tensors: ranks that differ in what they keep, loops, and memory."""

from numpy.testing import assert_allclose
from support import JobTest, main

START = """
x = dist.shard(np.arange(6000.0), "dp", dist.mesh("dp", 3))
rank = ts.runtime.rank()
"""
MEMORY = """
import resource
def megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
"""


class Ranks(JobTest):
    def test_one_rank_computes_with_a_small_result_alone(self):
        text = """
halve, mean = ts.jit(lambda s: s / 2), ts.zeros(())
for step in range(60):
    x += 1
    loss = ts.sum(x)
    if rank == step % 3:
        shown = [float(loss / 6000), float(halve(loss)), float(ts.grad(lambda y: y * loss)(1.0))]
        assert shown == [3000.5 + step, 3000 * shown[0], 6000 * shown[0]], shown
    mean += loss / 360_000
    x -= loss * 0
if rank == 2:
    print(round(float(mean), 6))
"""
        self.assertEqual(self.job(START + text, 3), "3030.0\n")

    def test_one_rank_reads_small_weights_that_a_split_gradient_has_changed(self):
        text = """
weights = dist.tensor(6, "*", x.mesh)
weights += dist.shard(np.arange(6), "dp", x.mesh)
if rank == 1:
    print(weights)
"""
        self.assertEqual(self.job(START + text, 2), "[0. 1. 2. 3. 4. 5.]\n")

    def test_one_rank_keeps_values_that_the_others_would_overwrite_or_never_store(self):
        text = """
@ts.task
def add(x: Region[read_write]):
    x += 1

@ts.jit
def step(x):
    x += 1

small, log = dist.tensor(5000, "*", x.mesh), []
for n in range(30):
    kept = small + 0.5, ts.asarray(small, copy=True)
    if rank == n % 2:
        log.append((n, *kept))
    del kept
    [step, add, lambda x: x.__iadd__(1)][n % 3](small)
ts.runtime.wait()
assert all((np.asarray(a)[-1], np.asarray(b)[-1]) == (n + 0.5, n) for n, a, b in log)
ts.print(small[0], len(log))
"""
        self.assertEqual(self.job(START + text, 2), "30.0 15\n")

    def test_work_that_one_rank_starts_alone_is_named_with_what_to_write(self):
        text = """
if rank == 0:
    print(ts.sum(x))
ts.runtime.wait()
"""
        out = self.job(START + text, 2, fails=True)
        self.assertIn(self.line("ts.sum(x)"), out)
        self.assertIn("on all ranks", out)

    def test_a_large_singular_matrix_is_numpys_error(self):
        text = """
for size in 70, 300:
    try:
        np.asarray(ts.linalg.inv(ts.ones((size, size))))
    except np.linalg.LinAlgError as error:
        print(error)
"""
        out = self.job(text)
        self.assertIn(self.line("linalg.inv"), out)
        self.assertEqual(out.count("the matrix is singular"), 2)

    def test_an_index_that_a_kernel_finds_out_of_range_is_an_index_error(self):
        text = """
try:
    np.asarray(x[ts.asarray(x * 2, int)])
except IndexError as error:
    print(error)
print(x[1])
"""
        out = self.job(START + text)
        self.assertIn(self.line("x * 2"), out)
        self.assertTrue(out.endswith("\n1.0\n"), out)


class LateErrors(JobTest):
    START = """
def raised(action, kind=IndexError):
    try:
        action()
    except kind as error:
        return str(error)
    raise AssertionError("nothing was raised")
n = 5000
x, places = ts.asarray(np.arange(n) * 1.0), ts.asarray(np.arange(n))
"""

    def expect_errors(self, text, culprit, count):
        messages = self.job(self.START + text).splitlines()
        self.assertEqual(len(messages), count, messages)
        for message in messages:
            self.assertRegex(message, self.line(culprit) + ": .*out of range")

    def test_only_what_depends_on_the_failed_work_raises(self):
        """The first rounds run on the precompiled loops, and the others as kernels."""
        text = """
for round in range(304):
    shift = 0 if 0 < round < 300 else 1
    x += 1
    i = places + shift
    shared = x * 2
    y, other = shared[i] + 1, shared[places // 2]
    del shared
    assert float(ts.sum(x)) == n * (n - 1) / 2 + n * (round + 1)
    z = y * x
    x *= 3
    x /= 3
    assert (int(i[-1]), float(other[2]), float(x[0])) == (n - 1 + shift, 2 * round + 4, round + 1)
    if shift:
        print(raised(lambda: np.asarray(z)), raised(lambda: float(y[0])), sep="\\n")
    ts.runtime.wait()
"""
        self.expect_errors(text, "shared[i]", 10)

    def test_a_wait_raises_once_what_nothing_has_read(self):
        text = """
for shift in 1, *[0] * 300, 1:
    x[places + shift]
    assert float(ts.max(x)) == n - 1
    if shift:
        print(raised(ts.runtime.wait))
    ts.runtime.wait()
"""
        self.expect_errors(text, "x[places + shift]", 2)

    def test_the_end_of_the_program_reports_it_and_computes_nothing_else(self):
        out = self.job(self.START + "huge = ts.ones(1 << 44)\ny = x[places * 2]", fails=True)
        self.assertRegex(out, self.line("places * 2") + ".*out of range")

    def test_a_failed_task_spoils_nothing_that_is_flushed_with_its_results(self):
        text = """
@ts.task
def fail(y: Region[write]):
    raise KeyError("no luck")

for round in range(200):
    fail(y := ts.zeros(n))
    z = y + x
    x += 1
    assert float(x[0]) == round + 1
    assert "no luck" in raised(lambda: np.asarray(z), ts.TaskError)
    ts.runtime.wait()
"""
        self.job(self.START + text)


class Loops(JobTest):
    def count_programs(self, text):
        return self.job(text, TSR_DUMP="schedule").count('"tessera.schedule.program"')

    def test_a_loop_is_cut_at_its_period_and_its_numbers_compile_nothing(self):
        text = """
for step in range(3000):
    y = x * (1 / (step + 2))
    x[1:] += y[:-1] - y[1:]
    x -= y * y * 1e-9
    x = x + step
np.asarray(x)
"""
        self.assertIn(self.count_programs(START + text), (2, 3, 4))

    def test_a_loop_is_cut_between_statements_and_stores_no_temporary(self):
        text = """
u = dist.tensor((90, 90), "*,*", x.mesh)
for _ in range(80):
    u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
"""
        out = self.job(START + text, TSR_DUMP="schedule")
        self.assertIn("tensor<90x90xf64>", out)
        self.assertNotIn("tensor<88x88xf64>", out)

    def test_a_small_graph_is_compiled_only_once_it_repeats(self):
        text = "y = ts.asarray(np.ones(50_000))\nfor _ in range({}): np.asarray(y * 2 + y)"
        self.assertEqual([self.count_programs(text.format(n)) for n in (9, 99)], [0, 1])

    def test_a_loop_over_elements_mixes_with_every_other_use(self):
        text = """
def double(x: Region[ts.read_write]):
    x *= 2

ours = ts.asarray(theirs := np.arange(6000.0))
gradient = ts.grad(lambda x: ts.sum(x * x))
for x, uses in [
    (ours, [ts.jit(double), ts.task(double), lambda x: x.__iadd__(gradient(x)),
            np.from_dlpack, lambda x: ts.concat([x, *x[:40, None]])]),
    (theirs, [double, double, lambda x: x.__imul__(3), id, id]),
]:
    before, tail = x.copy(), x[-3:]
    for i in range(1, 6000):
        x[i] -= x[i - 1] / 2
        if i % 1000 == 0:
            uses[i // 1000 - 1](x)
        if i % 700 == 0:
            x[1:] += before[:-1]
    print(float(tail[0]), float(x.sum()), float(before[-1]))
"""
        first, second = self.job(text).splitlines()
        assert_allclose(*([float(word) for word in line.split()] for line in (first, second)))

    def test_memory_is_flat_over_many_operations_and_changing_shapes(self):
        text = """
f = ts.jit(lambda v: v * 2 + 1)
def work(first):
    global x
    small = ts.zeros(3)
    for n in range(first, first + 400):
        for _ in range(40):
            x = x * 0.5 + 1
            small[1:] = small[:-1] + 1
        np.asarray(ts.zeros(5000 + n) + 1)
        f(ts.zeros(n))
    return megabytes()
before = work(0)
assert work(400) <= before + 2, (before, megabytes())
"""
        self.job(START + MEMORY + text)

    def test_pending_operations_do_not_keep_many_large_inputs(self):
        text = """
total, part = ts.zeros(1 << 21), np.ones(1 << 21)
for _ in range(40):
    total += part
assert float(total[7]) == 40 and megabytes() < 400, megabytes()
"""
        self.job(MEMORY + text)


if __name__ == "__main__":
    main()
