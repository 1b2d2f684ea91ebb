"""Tensors and tasks against NumPy. Every rank of a job of any size runs these tests."""

import copy
import math
import os
import pickle
import unittest
from pathlib import Path

import numpy as np
from numpy.testing import assert_array_equal
from support import main

import tessera as ts
from tessera import Region, ShardSpec, dist, read, read_write, reduce_sum, write

TYPES = "bool i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()
RANK, RANKS = ts.runtime.rank(), ts.runtime.rank_count()


def same(tensor, wanted):
    got, wanted = np.asarray(tensor), np.asarray(wanted)
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), (tensor, wanted)
    assert_array_equal(got, wanted)


def random_layout(random, dims):
    """A mesh of three axes, each of which splits a random dimension or none."""
    mesh = dist.mesh(("a", "b", "c"), random.integers(1, 4, 3))
    axes = [axis for axis in random.permutation(mesh.axes) if dims and random.random() < 0.7]
    partition = [int(random.integers(dims)) for _ in axes]
    return ShardSpec(partition, axes, random.choice(["row", "col", "blocked"])), mesh


def random_values(random):
    dims = random.integers(9)
    shape = random.integers(random.random() > 0.1, 9 if dims < 4 else 4, dims)
    values = random.integers(100, size=shape[::-1]).astype(random.choice(TYPES[1:]))
    return np.asarray(values).T


@ts.task
def add_indices(x: Region[read_write]):
    for first, index in zip(dist.origin(x), np.indices(x.shape, sparse=True), strict=True):
        x += (first + index).astype(x.dtype)


@ts.task
def add_up(x: Region[read], total: Region[reduce_sum]):
    total += x.sum()


class Making(unittest.TestCase):
    def test_every_type_goes_there_and_back(self):
        for name in TYPES:
            values = np.arange(6).reshape(2, 3).astype(name)
            same(ts.asarray(values), values)
            same(ts.zeros((2, 0), values.dtype), values[:, :0])

    def test_narrow_floats_round_once_and_read_as_float32(self):
        same(ts.asarray([1 + 2**-8 + 2**-40, -3], ts.bf16), np.array([1 + 2**-7, -3], "f4"))
        same(ts.asarray([448, 0.3], ts.f8_e4m3), np.array([448, 0.3125], "f4"))
        same(ts.asarray(ts.asarray([3.0], ts.f8_e5m2), dtype=int), [3])

    def test_any_numpy_array_is_taken(self):
        values = np.arange(24.0).reshape(4, 6)
        records = np.zeros(3, [("a", "u1"), ("b", "f8")])
        records["b"] = 1, 2, 3
        for view in (values[::-1, ::2], np.broadcast_to(values[0], (3, 6)), records["b"]):
            same(ts.asarray(view), view)
        same(ts.asarray(values.astype(">f8")), values)

    def test_values_are_copied_at_the_call_and_reads_are_snapshots(self):
        values = np.ones(4)
        tensors = [ts.asarray(values), dist.shard(values, "dp", dist.mesh("dp", 2))]
        values[:] = 7
        for tensor in tensors:
            before, twin = np.asarray(tensor), copy.copy(tensor)
            add_indices(tensor)
            for kept in (before, twin):
                same(kept, np.ones(4))
            same(pickle.loads(pickle.dumps(tensor)), [1.0, 2, 3, 4])

    def test_a_number(self):
        number = ts.asarray(2.5)
        self.assertEqual((float(number), int(number), bool(number)), (2.5, 2, True))
        self.assertEqual((number.shape, f"{number:.2f}"), ((), "2.50"))

    def test_large_shards_are_written_by_their_ranks(self):
        values = np.arange(400_000.0).reshape(500, 800)
        tensor = dist.shard(values.T, "*,tp", dist.mesh(("dp", "tp"), (2, 3)), dtype=ts.f32)
        self.assertEqual(tensor.is_replicated, RANKS == 1)
        same(tensor, values.T.astype("f4"))


class Layouts(unittest.TestCase):
    def test_random_layouts(self):
        for seed in range(40):
            with self.subTest(seed=seed):
                random = np.random.default_rng(seed)
                values = random_values(random)
                first = dist.shard(values, *random_layout(random, values.ndim))
                second = dist.shard(first, *random_layout(random, values.ndim))
                add_indices(second.parts())
                same(first, values)
                same(second, values + np.indices(values.shape).sum(0).astype(values.dtype))

    def test_random_files(self):
        folder = Path(os.environ["TESSERA_TEST_FOLDER"]) / f"files-{RANKS}"
        folder.mkdir(exist_ok=True)
        for seed in range(12):
            with self.subTest(seed=seed):
                random = np.random.default_rng(100 + seed)
                values = random_values(random)
                tensor = dist.shard(values, *random_layout(random, values.ndim))
                ts.save(folder / "x.npy", tensor)
                same(np.load(folder / "x.npy"), values)
                layout, mesh = random_layout(random, values.ndim)
                same(ts.load(folder / "x.npy", layout=layout, mesh=mesh), values)
                ts.checkpoint(folder / "run", {"x": tensor}, {"seed": seed})
                other = dist.tensor(values.shape, layout, mesh, values.dtype)
                self.assertEqual(ts.restore(folder / "run", {"x": other}), {"seed": seed})
                same(other, values)

    def test_files_take_nested_tensors_and_arrays(self):
        path = Path(os.environ["TESSERA_TEST_FOLDER"]) / f"nested-{RANKS}.safetensors"
        ts.checkpoint(path, {"layers": [{"w": ts.asarray([1, 2])}, np.ones(3)]})
        w, v = ts.zeros(2, int), ts.zeros(3)
        ts.restore(path, {"layers": ({"w": w}, v)})
        same(w, [1, 2])
        same(v, np.ones(3))
        same(ts.load(path, "layers.0.w"), [1, 2])
        with self.assertRaisesRegex(TypeError, "'layers.1' must be a tensor"):
            ts.restore(path, {"layers": [{"w": w}, np.ones(3)]})

    def test_a_tensor_like_a_sharded_one_has_its_layout(self):
        x = dist.tensor((5, 4), ShardSpec("col", "dp", "col"), dist.mesh("dp", 3))
        y = ts.full_like(x, 2, ts.int32)
        self.assertEqual((y.layout, y.order, y.parts().shape), ("*,dp", "col", (5, 2)))
        same(y, np.full((5, 4), 2, np.int32))

    def test_a_shard_has_the_order_of_its_spec(self):
        @ts.task
        def is_by_columns(x: Region[read], count: Region[reduce_sum]):
            count += x.strides[0] < x.strides[1]

        for order, wanted in ("row", 0), ("col", 2):
            x = dist.shard(np.ones((8, 5)), ShardSpec("row", "dp", order), dist.mesh("dp", 2))
            count = ts.zeros((), int)
            is_by_columns(x.parts(), count)
            self.assertEqual((x.order, int(count)), (order, wanted))

    def test_parts_along_one_of_two_axes(self):
        values = np.arange(35).reshape(5, 7)
        x, total = dist.shard(values, "x,y", dist.mesh(("x", "y"), (2, 3))), ts.zeros((), int)
        ts.index_launch(axis="y")(add_up)(x.parts("y"), total)
        self.assertEqual(int(total), values.sum())
        ts.index_launch(axis=("x", "y"))(add_up)(x.parts("y"), total)
        ts.index_launch(axis="x")(add_up)(x, total)
        self.assertEqual(int(total), 5 * values.sum())

    def test_halos(self):
        @ts.task
        def from_above(x: Region[read], y: Region[write]):
            rows = dist.origin(y)[0] - 1 - dist.origin(x)[0] + np.arange(len(y))
            y[...] = x[np.maximum(rows, 0)]

        mesh = dist.mesh("x", 3)
        for shape in (7, 2), (7, 2, 1, 2, 2, 3):
            values = np.arange(math.prod(shape)).reshape(shape)
            x, y = dist.shard(values, "x", mesh), dist.tensor(shape, "x", mesh, int)
            from_above(x.parts(halo=1), y.parts())
            same(y, np.concatenate([values[:1], values[:-1]]))
            from_above(x.parts(halo=1, periodic=True), y.parts())
            same(y, np.roll(values, 1, axis=0))

    def test_mesh_slices(self):
        mesh = dist.mesh(("pp", "tp"), (2, 2))
        x = ts.zeros(5, int)
        for stage in mesh.slice(pp=0), mesh.slice(pp=1):
            x = dist.shard(x, "tp", stage)
            add_indices(x.parts("tp"))
        same(x, 2 * np.arange(5))

    def test_a_mesh_picks_its_shape(self):
        self.assertEqual(dist.mesh(("a", "b"), devices=range(72)).shape, (9, 8))
        self.assertEqual(dist.mesh(("a", "b", "c"), devices=range(12)).shape, (3, 2, 2))
        self.assertEqual(dist.Mesh(["a"]).shape, (RANKS,))

    def test_from_local_joins_parts_of_any_lengths(self):
        parts = [
            np.full((3, (rank + 2) % 3), rank) + np.arange(3)[:, None] for rank in range(RANKS)
        ]
        same(dist.from_local(parts[RANK].T), np.concatenate(parts, 1).T)
        same(dist.from_local(parts[RANK], "*,dp", dist.mesh("dp", 7)), np.concatenate(parts, 1))
        deep = [part.T.reshape(-1, 1, 1, 3, 1, 1) for part in parts]
        same(dist.from_local(deep[RANK]), np.concatenate(deep))

    def test_from_local_with_a_point_for_each_rank(self):
        mesh = dist.mesh(("x", "y"))
        values = np.arange(35).reshape(5, 7)
        x, y = divmod(RANK, mesh.shape[1])
        rows = np.array_split(values, mesh.shape[0])[x]
        same(dist.from_local(np.array_split(rows, mesh.shape[1], 1)[y], "x,y", mesh), values)
        same(dist.from_local(rows, "x,*", mesh), values)

    @unittest.skipIf(RANKS == 1, "it needs several ranks")
    def test_parts_that_do_not_fit_raise_on_every_rank(self):
        with self.assertRaisesRegex(ValueError, "rank 0 has 1 elements and rank 1 has 2"):
            dist.from_local(np.zeros((2, RANK + 1)))
        with self.assertRaisesRegex(ValueError, "rank 1's is not like the others"):
            dist.from_local(np.zeros(2, "f4" if RANK else "f8"))


class Tasks(unittest.TestCase):
    def test_every_operator(self):
        @ts.task
        def fold(
            x: Region[read],
            product: Region[ts.reduce_prod],
            least: Region[ts.reduce_min],
            most: Region[ts.reduce_max],
        ):
            product *= x.prod()
            np.minimum(least, x.min(), out=least)
            np.maximum(most, x.max(), out=most)

        results = [ts.asarray(3.0) for _ in range(3)]
        fold(dist.shard([2.0, 5, 1, 4, 2], "dp", dist.mesh("dp", 3)).parts(), *results)
        self.assertEqual([float(result) for result in results], [240, 1, 5])

    def test_arguments_are_copied_and_may_be_keywords(self):
        @ts.task
        def fill(values, x: Region[write], scale=2, *, offset=0):
            x[:] = scale * np.array(values) + offset

        x, values = ts.zeros(2, int), [1, 2]
        fill(values, x)
        values[0] = 5
        same(x, [2, 4])
        fill(x=x, offset=1, values=values)
        same(x, [11, 5])

    def test_an_array_that_is_only_read_is_copied_at_the_call(self):
        values, total = np.arange(4.0), ts.zeros(())
        for _ in range(2):
            add_up(values, total)
            values += 1
        same(total, 16.0)

    def test_views_that_are_written_may_not_share_elements(self):
        @ts.task
        def both(first: Region[read_write], second: Region[read_write]):
            first += 1
            second += 2

        random = np.random.default_rng(5)

        def random_view():
            shape = [(4, 6), (24,), (2, 3, 4)][random.integers(3)]
            steps = random.choice([-2, -1, 1, 2, 3], len(shape))
            index = tuple(
                slice(random.integers(n), None, s) for n, s in zip(shape, steps, strict=True)
            )
            return lambda x: x.reshape(shape)[index].T

        for _ in range(60):
            first, second = random_view(), random_view()
            x, wanted = ts.zeros((4, 6)), np.zeros((4, 6))
            if np.shares_memory(first(wanted), second(wanted)):
                with self.assertRaisesRegex(ValueError, "tensors 0 and 1, which share elements"):
                    both(first(x), second(x))
            else:
                both(first(x), second(x))
                first(wanted)[...], second(wanted)[...] = 1, 2
            same(x, wanted)
        with self.assertRaisesRegex(ValueError, "share elements"):
            both(x, x[1])

    def test_narrow_floats_arrive_as_float32(self):
        x = dist.shard(np.arange(5), "dp", dist.mesh("dp", 2), ts.bf16)
        add_indices(x.parts())
        same(x, np.array([0, 2, 4, 6, 8], "f4"))

    def test_a_piece_that_is_read_is_read_only(self):
        @ts.task
        def look(x: Region[read], can_write: Region[write]):
            can_write[:] = x.flags.writeable, can_write.flags.writeable

        can_write = ts.zeros(2, bool)
        look(ts.zeros(3), can_write)
        same(can_write, [False, True])


class Mistakes(unittest.TestCase):
    def test_each_raises_the_usual_type_and_the_program_goes_on(self):
        mesh = dist.mesh(("dp", "tp"), (2, 2))
        x, total = dist.shard(np.ones((4, 4)), "dp,tp", mesh), ts.zeros(())
        five = dist.mesh(tuple("abcde"), (1,) * 5)
        for kind, text, mistake in [
            (ValueError, "negative", lambda: ts.zeros((2, -1))),
            (ValueError, "too large", lambda: ts.zeros((2**40, 2**40))),
            (ValueError, "8 dimensions", lambda: ts.zeros((1,) * 9)),
            (ValueError, "8 dimensions", lambda: ts.asarray(np.zeros((1,) * 9))),
            (TypeError, "integer", lambda: ts.zeros(2.5)),  # type: ignore[arg-type]
            (TypeError, "numbers", lambda: ts.asarray(["a"])),
            (ValueError, 'no axis "pp"; it has "dp", "tp"', lambda: dist.shard(x, "pp", mesh)),
            (ValueError, "twice", lambda: dist.shard(x, "dp,dp", mesh)),
            (ValueError, "only 2 dimensions", lambda: dist.shard(x, "*,*,dp", mesh)),
            (ValueError, "three", lambda: dist.tensor((1,) * 5, "a,b,c,d,e", five)),
            (ValueError, "no mesh", lambda: total.parts("dp")),
            (ValueError, "no axis", lambda: x.parts("pp")),
            (ValueError, "name both", lambda: dist.shard(x, "dp+tp", mesh).parts("tp")),
            (ValueError, "1 width for 2", lambda: x.parts(halo=(1,))),
            (ValueError, "order", lambda: ShardSpec("row", "dp", "diagonal")),
            (ValueError, "test_values.py", lambda: mesh.slice(dp=2)),
            (ValueError, "test_values.py", lambda: ts.index_launch("dp")(add_indices)(x)),
            (ValueError, "single number", lambda: float(x)),
            (TypeError, "total takes a tensor, not ndarray", lambda: add_up(x, np.ones(()))),
            (TypeError, "add_up.*missing.*total", lambda: add_up(x)),
            (TypeError, "set", lambda: dist.mesh({"a", "b"})),  # type: ignore[arg-type]
            (FileNotFoundError, "missing.npy", lambda: ts.load("missing.npy")),
        ]:
            with self.subTest(text), self.assertRaisesRegex(kind, text):
                mistake()
        add_up(x.parts(), total)
        self.assertEqual(float(total), 16)


if __name__ == "__main__":
    main()
