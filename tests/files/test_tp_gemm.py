"""Usage: test_tp_gemm.py TSR_LAUNCH TP_GEMM [CLASS...]

Compares tp_gemm with NumPy, on files that NumPy wrote. The classes are Products, Rack, Errors and
Gpu.
"""

import json
import os
import pickle
from pathlib import Path

from numpy_job import ON_GPU, InFolder, main, np

# Of each element's error, as a fraction of that element of |A| |B|, by the inputs' size.
TOLERANCE = {2: 2e-5, 4: 2e-6, 8: 1e-12}

# (type, order, header version) of A and of B. Between them, every type in both orders of
# elements and of bytes, and in every version.
KINDS = [
    (("<f4", "C", 1), (">f4", "F", 3)),
    ((">f2", "F", 1), ("<f2", "C", 2)),
    ((">f8", "C", 2), ("<f8", "F", 3)),
    (("<f4", "F", 2), (">f4", "C", 1)),
    (("<f2", "F", 3), (">f2", "C", 1)),
    ((">f8", "F", 1), ("<f8", "C", 2)),
]


def relative_error(c, a, b):
    a, b = a.astype("f8"), b.astype("f8")
    scale = np.maximum(np.abs(a) @ np.abs(b), np.finfo("f8").tiny)
    return np.max(np.abs(c - a @ b) / scale, initial=0)


def round_to_tf32(x):
    return ((x.astype("=f4").view("u4") + 0x1000) & 0xFFFFE000).astype("u4").view("f4")


class Job(InFolder):
    def succeed(self, ranks, *arguments, **options):
        """Returns the job's output and its statistics."""
        run = self.launch(ranks, *arguments, TSR_STATS="stats.json", **options)
        self.assertEqual(run.returncode, 0, run.stdout + run.stderr)
        return run.stdout, json.loads(Path("stats.json").read_text())

    def save(self, path, shape, dtype="<f4", order="C", version=1):
        array = (self.random.standard_normal(shape) * 4).astype(dtype, order=order)
        with open(path, "wb") as file:
            np.lib.format.write_array(file, array, version=(version, 0))
        return array

    def multiply(self, ranks, shape, kinds=KINDS[0], arguments=(), **options):
        """Checks the product of two new files, and returns the job's statistics."""
        m, k, n = shape
        a, b = self.save("A.npy", (m, k), *kinds[0]), self.save("B.npy", (k, n), *kinds[1])
        Path("C.npy").write_text("old")
        files = ["--a", "A.npy", "--b", "B.npy", "--out", "C.npy"]
        _, stats = self.succeed(ranks, *files, *arguments, **options)

        c, size = np.load("C.npy"), np.result_type(a, b).itemsize
        self.assertEqual((c.shape, c.dtype), ((m, n), np.dtype("f8" if size == 8 else "f4")))
        self.assertLessEqual(relative_error(c, a, b), TOLERANCE[size])
        if a.itemsize == b.itemsize == 4 and min(shape) > 0:
            tf32 = round_to_tf32(a).astype("f8") @ round_to_tf32(b).astype("f8")
            self.assertGreater(relative_error(tf32, a, b), 3 * TOLERANCE[size])
        return stats

    def synthetic(self, ranks, dtype):
        output, stats = self.succeed(ranks, "--size", "67x301x45", "--dtype", dtype)
        self.assertEqual(output.count("the result is right"), 1, output)
        return stats


class Products(Job):
    def test_kinds_of_file(self):
        for ranks in (1, 4):
            for kinds in KINDS:
                with self.subTest(ranks=ranks, kinds=kinds):
                    self.multiply(ranks, (101, 257, 67), kinds)

    def test_mixed_types_promote(self):
        for a, b in (("f2", "f4"), ("f8", "f2"), ("i4", "f4"), ("f4", "i1")):
            with self.subTest(a=a, b=b):
                self.multiply(1, (9, 40, 7), ((a,), (b,)))

    def test_whole_numbers_give_the_exact_product(self):
        a, b = self.random.integers(0, 100, (9, 40)), self.random.integers(-100, 100, (40, 7))
        np.save("B.npy", b)
        for a_type, dtype in (("i8", None), (">i8", "f32"), ("u4", "bf16"), ("i2", "f16")):
            with self.subTest(a_type=a_type, dtype=dtype):
                np.save("A.npy", a.astype(a_type))
                more = ["--dtype", dtype] if dtype else []
                self.succeed(2, "--a", "A.npy", "--b", "B.npy", "--out", "C.npy", *more)
                self.assertEqual(np.load("C.npy").dtype, "f4" if dtype else "f8")
                self.assertEqual(np.load("C.npy").tolist(), (a @ b).tolist())

    def test_shapes_smaller_than_the_mesh(self):
        for shape in ((1, 1, 1), (2, 300, 1), (0, 5, 4), (5, 0, 4), (5, 4, 0)):
            with self.subTest(shape=shape):
                self.multiply(4, shape, arguments=["--mesh", "tp=5,dp=3"])

    def test_one_rank_uses_its_workers(self):
        stats = self.multiply(1, (50, 20, 30), TSR_WORKERS="3")
        self.assertEqual(stats["ranks"][0]["by_task"]["gemm"], 3)

    def test_synthetic_data(self):
        for ranks, dtype in ((1, "f16"), (4, "bf16"), (3, "f32"), (2, "f64")):
            with self.subTest(dtype=dtype):
                self.synthetic(ranks, dtype)

    def test_output_may_be_an_input(self):
        a = self.save("A.npy", (40, 40))
        self.succeed(4, "--a", "A.npy", "--b", "A.npy", "--out", "A.npy")
        self.assertLessEqual(relative_error(np.load("A.npy"), a, a), TOLERANCE[4])


class Rack(Job):
    env = {"TSR_GPU": "off", "TSR_MAPPER": "nvl72.so"}

    def multiply_on_rack(self, shape, kinds):
        """Returns the bytes that the ranks read, which Linux adds to the counts of their shells."""
        wrapper = ["sh", "-c", '"$@" && grep rchar /proc/$$/io > $$.io', "sh"]
        stats = self.multiply(72, shape, kinds, ["--mesh", "dp=8,tp=9"], wrapper=wrapper)
        self.assertEqual([rank["by_task"].get("gemm") for rank in stats["ranks"]], [1] * 72)
        self.assertGreater(stats["collectives"]["reduce_scatter"], 0)
        counts = list(Path().glob("*.io"))
        total = sum(int(path.read_text().split()[1]) for path in counts)
        for path in counts:
            path.unlink()
        return total

    def test_one_point_and_one_part_for_each_rank(self):
        self.multiply_on_rack((101, 257, 67), KINDS[1])
        starting = self.multiply_on_rack((101, 257, 67), KINDS[2])
        reading = self.multiply_on_rack((2003, 2999, 101), KINDS[0]) - starting
        inputs = os.path.getsize("A.npy") + os.path.getsize("B.npy")
        self.assertAlmostEqual(reading / inputs, 1, delta=0.2)


class Errors(Job):
    def setUp(self):
        super().setUp()
        self.save("A.npy", (6, 5))
        self.save("B.npy", (5, 4))
        Path("C.npy").write_text("old")

    def refused(self, ranks, arguments, reason):
        with self.subTest(ranks=ranks, arguments=arguments):
            before = sorted(os.listdir())
            run = self.launch(ranks, *arguments.split())
            self.assertEqual(run.returncode, 1, run.stderr)
            self.assertEqual(run.stderr.count(reason), 1, run.stderr)
            self.assertEqual(run.stdout, "", "the work should not have begun")
            self.assertEqual(Path("C.npy").read_text(), "old")
            self.assertEqual(sorted(os.listdir()), before)

    def test_bad_inputs(self):
        Path("cut.npy").write_bytes(Path("B.npy").read_bytes()[:-1])
        Path("pickle.npy").write_bytes(pickle.dumps(np.ones((5, 4))))
        np.save("objects.npy", np.full((5, 4), None))
        np.save("records.npy", np.zeros((5, 4), [("é", "f4"), ("y", "i4")]))
        np.save("complex.npy", np.ones((5, 4), "c8"))
        np.save("vector.npy", np.ones(5))
        np.savez("both.npz", np.ones((5, 4)), np.ones((5, 4)))
        for ranks, name, reason in (
            (1, "cut.npy", "cut.npy: it is truncated"),
            (4, "cut.npy", "cut.npy: it is truncated"),
            (1, "pickle.npy", "pickle.npy: it is a Python pickle"),
            (4, "objects.npy", "objects.npy: it holds pickled"),
            (1, "records.npy", "records.npy: it holds a structured array"),
            (1, "complex.npy", "complex.npy holds complex"),
            (1, "vector.npy", "vector.npy is not a matrix"),
            (1, "both.npz", "both.npz: it has 2 tensors"),
            (1, "absent.npy", "absent.npy: No such file"),
            (1, ".", ".: it is a directory"),
            (1, "A.npy", "the shapes do not match"),
            (9, "A.npy", "the shapes do not match"),
        ):
            self.refused(ranks, f"--a A.npy --b {name} --out C.npy", reason)

    def test_bad_options(self):
        for arguments, reason in (
            ("--a A.npy --b B.npy --out absent/C.npy", "cannot write absent/C.npy: No such file"),
            ("--out .", "it is a directory"),
            ("--out C.npy/x", "Not a directory"),
            ("--a A.npy --out C.npy", "all of --a, --b and --out"),
            ("--a A.npy --b B.npy --out C.npy --size 4", "--size is for synthetic data"),
            ("--size 4x4", "--size is N or MxKxN"),
            ("--size 99999999999999999999", "--size is N or MxKxN"),
            ("--dtype i8", "--dtype is"),
            ("--mesh dp=0", "--mesh is"),
            ("--mesh dp=2,dp=2", "--mesh is"),
            ("--mesh dp=2,tp=2,pp=2", "--mesh is"),
            ("--mesh", "--mesh needs a value"),
            ("A.npy", "A.npy is not an option"),
        ):
            self.refused(1, arguments, reason)
        self.refused(4, "--sise 4", "--sise is not an option")


class Gpu(Job):
    env = ON_GPU

    def check_use(self, ranks, stats):
        self.assertEqual([rank["gpu_tasks"] for rank in stats["ranks"]], [1] * ranks)
        if ranks > 1:
            self.assertGreater(stats["nccl_calls"], 0)

    def test_kinds_of_file(self):
        for ranks in (1, 2, 9):
            for kinds in KINDS[:3]:
                with self.subTest(ranks=ranks, kinds=kinds):
                    self.check_use(ranks, self.multiply(ranks, (301, 1027, 263), kinds))

    def test_synthetic_data(self):
        for ranks in (1, 2):
            with self.subTest(ranks=ranks):
                self.check_use(ranks, self.synthetic(ranks, "bf16"))


if __name__ == "__main__":
    main()
