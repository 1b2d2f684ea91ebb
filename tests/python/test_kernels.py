"""The tile language: its meaning, its errors, and what makes it compile again."""

# The names of extents are no Python names, and some kernels here are wrong on purpose.
# ruff: noqa: F821
# mypy: ignore-errors

import dis
import doctest
import functools
import gc
import importlib
import linecache
import math
import os
import pkgutil
import re
import shutil
import sys
import traceback
import types
import unittest
import warnings
from pathlib import Path

import numpy as np
from support import JobTest, main

import tessera as ts
from tessera import Region, cp_async, dist, f32, i32, kernel, mut, read, tbarrier, tile, tshared

ROOT = Path(__file__).parents[2]
FACTOR = 2


def scaled(x):
    return FACTOR * x


def result(function, *args, shape=4, dtype=f32, **keywords):
    out = ts.zeros(shape, dtype)
    function(out, *args, **keywords)
    return np.asarray(out).tolist()


class Meaning(unittest.TestCase):
    def test_indexing_is_numpys(self):
        values = np.arange(60).reshape(3, 4, 5)
        for pick in [
            lambda x, n: x[1, :, None, 1:4],
            lambda x, n: x[..., ::-2],
            lambda x, n: x[n, :, n],
            lambda x, n: x[:, n[:, None], n],
            lambda x, n: x[None, 1, n, 1::2],
            lambda x, n: x[n[0], n[1] : n[1] + 2].T,
            lambda x, n: np.tile(x[0, :2], (2, 1, 3)),
        ]:
            wanted = pick(values, np.array([2, 1])).tolist()
            for function in (
                lambda x, n, pick=pick: pick(x, n[:]),
                lambda x, n, pick=pick: pick(x[...], n[:]),
            ):
                self.assertEqual(
                    np.asarray(tile.evaluate(function, values, [2, 1])).tolist(), wanted
                )

    def test_control_flow_is_pythons(self):
        def classify(n):
            if n < 2:
                return 1, 2
            elif n % 2 and n < 6:
                return 0.5, n
            return n, -1

        def body(y, n):
            total, pair = 0, (0, 1)
            for i in range(n):
                if i == 3:
                    continue
                a, b = classify(i)
                total += a * b
                pair = (pair[1], pair[0] + pair[1])
            for weight in [2**k for k in range(5)]:
                if weight > 4:
                    break
                total = total * weight if n > 1 or total else 7
            y[0], y[1], y[2], y[3] = total, pair[0], max(n, 3), math.floor(n / 2)

        @kernel
        def compiled(y: mut, n: int):
            body(y, n)

        for n in 0, 1, 9:
            wanted = [0] * 4
            body(wanted, n)
            self.assertEqual(result(compiled, n), wanted)

    def test_python_numbers_are_weak(self):
        def types_of(x):
            total = 0
            for _ in tile.range(2):
                total += 0.5 * x[0:2]
            assert total.dtype is ts.f16 and (total * np.float32(2)).dtype is f32
            return total

        self.assertIs(tile.evaluate(types_of, np.ones(2, np.float16)).dtype, ts.f16)

    def test_numpy_and_math_keep_their_meaning(self):
        def powers(x):
            return np.round(np.full(2, 4.0) * math.pow(x[0], -1)) + np.ones(2) + ts.tile(x[:], (2,))

        found = tile.evaluate(powers, [2])
        self.assertEqual((found.dtype, np.asarray(found).tolist()), (ts.f64, [5, 5]))

    def test_numpys_other_functions(self):
        values = np.array([[-8.0, 0.0, 27.5], [3.0, -0.25, 64.0]])
        holes = np.array([[np.nan, 1.0, -2.0], [np.nan, np.nan, 5.0]])
        for n, function in enumerate([
            lambda x, h: np.std(x) + x.var(axis=1, ddof=1, keepdims=True),
            lambda x, h: np.cbrt(x) + np.degrees(x) + np.radians(x) + np.logaddexp2(x, 1),
            lambda x, h: np.fmod(x, -3) + 10 * np.fmod(x.astype(np.int32), 3),
            lambda x, h: np.heaviside(x, 0.5) + np.heaviside(h, 0),
            lambda x, h: np.moveaxis(x[None], 0, -1).swapaxes(0, 1).squeeze(),
            lambda x, h: np.concatenate([x, 2 * x[:, :1], x[:, 1:]], axis=1),
            lambda x, h: np.stack([x, h, np.ones_like(x), np.full_like(x, 7)], axis=-2),
            lambda x, h: np.outer(x @ x[0], x[:, 0] @ x) + np.dot(x[0], x[1]),
            lambda x, h: np.tril(x) + 2 * np.triu(x, 1) + np.count_nonzero(x, axis=0),
            lambda x, h: np.nanmax(h, axis=0) + np.nanmin(h) + np.nansum(h, 0) + np.nanprod(h),
            lambda x, h: x.cumsum() + x.flatten().cumprod() + x.clip(0, 5).ravel(),
            lambda x, h: ts.vecdot(np.real(x), np.conj(x)),
            lambda x, h: np.maximum.accumulate(x, axis=1) + np.add.reduce(x),
        ]):  # fmt: skip
            with self.subTest(n), warnings.catch_warnings(action="ignore"):
                found = tile.evaluate(lambda x, h, f=function: f(x[...], h[...]), values, holes)
                np.testing.assert_allclose(np.asarray(found), function(values, holes), rtol=1e-13)
                self.assertEqual(found.shape, function(values, holes).shape)

    def test_an_extent_can_shape_a_tile(self):
        @kernel
        def last(y: mut, x):
            y[0] = x[:][-1]

        for n in 3, 5, 3:
            self.assertEqual(result(last, ts.asarray(np.arange(n)), shape=1), [n - 1])

    def test_no_dimensions_and_six(self):
        @kernel
        def add_up(total: mut[f32[()]], x):
            for index in tile.grid(x.shape):
                total += x[index] * index[4]

        x = np.arange(96).reshape(2, 1, 3, 2, 4, 2)
        self.assertEqual(result(add_up, ts.asarray(x), shape=()), (x * np.c_[:4]).sum())

    def test_keywords_and_defaults(self):
        @kernel
        def fill(y: mut, a=1.5, b: int = 2, *, C=0):
            y[0], y[1], y[2], y[3] = a, b, C, isinstance(C, float)

        self.assertEqual(result(fill), [1.5, 2, 0, 0])
        self.assertEqual(result(fill, b=5, C=1), [1.5, 5, 1, 0])
        self.assertEqual(result(fill, 3, C=1.0), [3, 2, 1, 1])

    def test_an_array_that_is_only_read_is_copied_at_the_call(self):
        @kernel
        def add(y: mut, x, z: f32["N"], scale):
            y[0:4] = scale * (x[0:4] + z[0:4])

        x = np.arange(8, dtype=np.float32)
        for _ in range(2):
            y, wanted = ts.zeros(4, f32), 2 * (x[::2] + x[:4])
            add(y, x[::2], scale=np.array(2), z=x)
            x += 1
            self.assertEqual(np.asarray(y).tolist(), wanted.tolist())
        self.assertIn("tessera.tile", add.code("tile", y, x, x, 1))

    def test_prefetching_follows_the_loop_and_changes_no_value(self):
        @kernel
        def total(y: mut, x, *, ROW, AHEAD):
            for k in tile.range(0, 5):
                y[0:40] += tile.load(x, (ROW(k), 1), (40,), prefetch=AHEAD)

        x = np.arange(400, dtype=np.float32).reshape(10, 40)
        for row, is_even in (lambda k: 9 - 2 * k, True), (lambda k: k * k // 2, False):
            wanted = [*x[[row(k) for k in range(5)], 1:].sum(0), 0]
            self.assertEqual(result(total, x, shape=40, ROW=row, AHEAD=3), wanted)
            for stage, ahead in ("c", 0), ("c", 3), ("cuda", 0), ("cuda", 3):
                code = total.code(stage, ts.zeros(40, f32), x, ROW=row, AHEAD=ahead)
                self.assertEqual("prefetch_line(&" in code, is_even and ahead > 0)

    def test_shards(self):
        @kernel
        def number(y: mut[i32["N/dp"]], other: i32["N"]):
            for i in tile.grid(len(y)):
                y[i] = tile.origin(y)[0] + i

        y = dist.shard(np.zeros(7, np.int32), "dp", dist.mesh("dp", 3))
        number(y.parts("dp"), ts.zeros(7, i32))
        self.assertEqual(np.asarray(y).tolist(), list(range(7)))
        with self.assertRaisesRegex(ValueError, "makes N 8, but the whole tensor has 7"):
            number(y.parts("dp"), ts.zeros(8, i32))

    def test_a_failed_assert_drops_a_candidate(self):
        @kernel.autotune(space=dict(A=[1, 2], kind=[f32, i32]))
        def only(y: mut, *, A, kind):
            assert A == 2, f"A is {A:02}"
            y[0:4] = kind(A)

        self.assertEqual(result(only), [2] * 4)
        with self.assertRaisesRegex(AssertionError, "A is 03"):
            result(only, A=3)

    def test_a_notebooks_cell(self):
        text = "@kernel\ndef cell(y: mut):\n    y[1] = 5\n"
        linecache.cache["<cell 1>"] = (len(text), None, text.splitlines(True), "<cell 1>")
        names = {"kernel": kernel, "mut": mut}
        exec(compile(text, "<cell 1>", "exec"), names)
        self.assertEqual(result(names["cell"]), [0, 5, 0, 0])
        with self.assertRaisesRegex(OSError, "needs the source of cell"):
            exec(compile("\n" + text, "<nowhere>", "exec"), names)

    def test_a_warm_launch_runs_no_python(self):
        @kernel
        def fill(y: mut, a: float):
            y[0] = scaled(a)

        y, events = ts.zeros(1), []
        fill(y, 1.0)
        gc.collect()  # or it might finalize what other tests have left
        sys.setprofile(lambda frame, event, arg: events.append(event))
        fill(y, 2.0)
        sys.setprofile(None)
        self.assertNotIn("call", events)
        self.assertEqual(np.asarray(y)[0], 4)

    def test_outer_values_never_go_stale(self):
        offset, settings = 1, types.SimpleNamespace(table={"items": [1, 2]})
        helper = functools.partial(scaled)

        @kernel
        def outer(y: mut):
            y[0], y[1], y[2], y[3] = offset, sum(settings.table["items"]), helper(1), abs(-4)

        self.assertEqual(result(outer), [1, 3, 2, 4])
        offset = 5
        self.assertEqual(result(outer), [5, 3, 2, 4])
        settings.table["items"].append(4)
        self.assertEqual(result(outer), [5, 7, 2, 4])
        settings.table["items"][0] = 0
        self.assertEqual(result(outer), [5, 6, 2, 4])
        self.addCleanup(globals().update, FACTOR=FACTOR)
        globals()["FACTOR"] = 3
        self.assertEqual(result(outer), [5, 6, 3, 4])
        self.addCleanup(globals().pop, "abs")
        globals()["abs"] = scaled
        self.assertEqual(result(outer), [5, 6, 3, -12])


class Mistakes(unittest.TestCase):
    def refused(self, kind, words, function):
        """The error must name the line of the function that ends in `# here`."""
        code = function.__code__
        lines = enumerate(linecache.getlines(code.co_filename), 1)
        line = next(n for n, text in lines if n >= code.co_firstlineno and text.endswith("here\n"))
        try:
            kernel(function)(ts.zeros(4, f32), ts.zeros(4, f32))
        except kind as error:
            self.assertRegex(str(error), rf"test_kernels.py:{line}: .*{words}")
            return traceback.extract_tb(error.__traceback__)[-1].lineno == line
        self.fail(f"{function.__name__} is accepted")

    def test_each_names_its_line(self):
        def refused(kind, words):
            def check(function):
                with self.subTest(function.__name__):
                    self.assertTrue(self.refused(kind, words, function))

            return check

        table = np.ones(4)

        @refused(TypeError, "x may only be read")
        def writes(x: Region[read], y):
            x[0] = 1  # here

        @refused(SyntaxError, "barrier")
        def no_barrier(x, y: mut):
            buffer = tshared.alloc[f32](4)
            cp_async(buffer, x[0:4])
            y[0:4] = buffer  # here
            tbarrier()

        @refused(SyntaxError, "while True.* not supported")
        def loops(x, y):
            while True:  # here
                pass

        @refused(SyntaxError, "break")
        def breaks(x, y):
            for i in tile.range(4):
                if x[i] > 0:  # here
                    break

        @refused(ValueError, "broadcast")
        def shapes(x, y):
            def helper():
                return x[0:2] + y[0:3]  # here

            helper()

        @refused(UnboundLocalError, "iterations are independent")
        def carries(x, y: mut):
            total = 0
            for i in tile.grid(4):
                total += x[i]  # here

        @refused(UnboundLocalError, "both branches")
        def one_branch(x, y: mut):
            if x[0] > 0:
                z = 1
            y[0] = z  # here

        @refused(TypeError, "constant length")
        def long_slice(x, y):
            x[0 : int(y[0])]  # here

        @refused(IndexError, "negative")
        def negative(x, y: mut):
            y[0] = x[-1]  # here

        @refused(ValueError, "ambiguous")
        def truth(x, y):
            if x[0:2] > 0:  # here
                pass

        @refused(TypeError, "outer array")
        def captures(x, y: mut):
            y[0] = table[0]  # here

        @refused(TypeError, "print cannot be called")
        def prints(x, y):
            print(x[0])  # here

    def test_each_entry_of_a_traceback_has_an_instruction_on_its_line(self):
        @kernel
        def wrong(y):
            y[0] = 1

        try:
            wrong(ts.zeros(1))
        except TypeError as error:
            entry = error.__traceback__
        while entry.tb_next:
            entry = entry.tb_next
        lines = {at.offset: at.positions.lineno for at in dis.Bytecode(entry.tb_frame.f_code)}
        self.assertEqual(lines[entry.tb_lasti], wrong.__wrapped__.__code__.co_firstlineno + 2)

    def test_a_call_that_contradicts_the_annotations(self):
        @kernel
        def pair(x: f32["N"], y: mut[f32["N"]], n: int = 0):
            y[0] = n

        x = ts.zeros(4, f32)
        for kind, words, args in [
            (ValueError, "extent 0 of y is 5.*x makes 4", (x, ts.zeros(5, f32))),
            (ValueError, r"y has shape \(4, 1\)", (x, ts.zeros((4, 1), f32))),
            (TypeError, "y holds float64", (x, ts.zeros(4))),
            (TypeError, "y must be a tensor.*from_dlpack", (x, np.zeros(4))),
            (TypeError, "n is declared as int64", (x, x, 0.5)),
            (TypeError, "missing", (x,)),
        ]:
            with self.assertRaisesRegex(kind, rf"test_kernels.py:\d+: .*{words}"):
                pair(*args)
        with self.assertRaisesRegex(TypeError, r"test_kernels.py:\d+: pair: .*'m'"):
            pair(x, x, m=1)


class Reports(unittest.TestCase):
    def lint(self, function, *args, **keywords):
        try:
            return function.lint(*args, **keywords)
        except ValueError as error:
            if "NVRTC 12 or 13 cannot be loaded" in str(error):
                self.skipTest("NVRTC is not installed")
            raise

    def test_a_buffers_layout_decides_its_conflicts(self):
        @kernel
        def column(x, y: mut, *, HINTS):
            buffer = tshared.alloc[f32](32, 32, **HINTS)
            cp_async(buffer, x[0:32, 0:32], vector=1)
            tbarrier()
            tile.store(y, 0, buffer[0:32, 3], vector=1)

        x, y = ts.zeros((32, 32), f32), ts.zeros(32, f32)
        line = column.__wrapped__.__code__.co_firstlineno + 2
        report = self.lint(column, x, y, HINTS={})
        self.assertIn(f"test_kernels.py:{line}: reading shared memory has a 32-way", report)
        self.assertRegex(report, r"(?s)registers.*spills.*occupancy")
        report = self.lint(column, x, y, HINTS={"layout": "col"})
        self.assertIn("writing shared memory has a 32-way", report)
        for hints in [{"pad": 1}, {"swizzle": "xor"}]:
            self.assertIn("no conflicts", self.lint(column, x, y, HINTS=hints))

    def test_the_roofline_counts_work_that_varies_along_the_grid(self):
        @kernel
        def triangle(x, y: mut, first: int):
            for i in tile.grid(len(x)):
                for j in tile.range(first, i):
                    y[i, 0:8] = x[j, 0:8] * 2

        x = ts.zeros((100, 8), f32)
        report = self.lint(triangle, x, x, 10, arch="sm_80")
        self.assertIn(f"{8 * 89 * 90 // 2:.4g} other FLOP and 6400 bytes", report)
        self.assertRegex(report, "bound by memory: .* A100")
        self.assertIn(".target sm_80", triangle.code("ptx", x, x, 10, arch=80))


class Jobs(JobTest):
    def test_ranks_compare_their_constants_but_not_their_lines(self):
        text = """
        if ts.runtime.rank():
            @ts.kernel
            def fill(y: ts.mut, *, VALUE): y[0] = VALUE
        else:
            @ts.kernel
            def fill(y: ts.mut, *, VALUE): y[0] = VALUE
        fill(y := ts.zeros(1), VALUE=7)
        ts.print(y, flush=True)
        fill(y, VALUE=ts.runtime.rank())
        """
        output = self.job(text, 2, fails=True)
        self.assertIn("[7.]", output)
        self.assertRegex(output, f"diverge.*{self.line('VALUE=ts.runtime')}.*kernel's constants")

    def test_ctrl_c_spares_a_compiler_whose_work_was_launched(self):
        # A terminal sends the signal to the whole group of processes, and so does this `cc`.
        compiler = self.folder / "cc"
        compiler.write_text(
            f"#!{sys.executable}\nimport os, sys\nos.killpg(0, 2)\n"
            f"os.execv({shutil.which('cc')!r}, [{shutil.which('cc')!r}, *sys.argv[1:]])\n"
        )
        compiler.chmod(0o755)
        text = """
        os.setsid()
        @ts.kernel
        def fill(y: ts.mut):
            y[0] = 7
        y = ts.zeros(1)
        try:
            fill(y)
            time.sleep(60)
        except KeyboardInterrupt:
            print("after Ctrl-C:", np.asarray(y))
        """
        path = f"{self.folder}{os.pathsep}{os.environ['PATH']}"
        output = self.job(text, PATH=path, XDG_CACHE_HOME=str(self.folder))
        self.assertIn("after Ctrl-C: [7.]", output)


class Examples(JobTest):
    def test_the_docstrings(self):
        package = importlib.import_module("tessera._kernel")
        for each in pkgutil.iter_modules(package.__path__):
            module = importlib.import_module(f"{package.__name__}.{each.name}")
            with self.subTest(each.name):
                self.assertEqual(doctest.testmod(module, globs={"np": np, "ts": ts}).failed, 0)

    def test_the_manual(self):
        manual = (ROOT / "docs/tile.md").read_text()
        text = "".join(re.findall(r"^```python\n(.*?)^```$", manual, re.M | re.S))
        self.assertIn("".join(re.findall(r"ts\.print\(.*  # (.*\n)", text)) or "?", self.job(text))


if __name__ == "__main__":
    main()
