"""Operators, views, indexing and assignment, beside NumPy. Any number of ranks may run it."""

import operator
import unittest

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from support import main

import tessera as ts
from tessera import Region, _core, dist, read, read_write

LARGE = 5000  # elements, which are too many to be computed at once
IS_ALONE = ts.runtime.rank_count() == 1


def same(tensor, array):
    assert_array_equal(np.asarray(tensor), array, strict=True)


@ts.task
def double(x: Region[read_write]):
    x *= 2


def random_basic(random, extent):
    if extent and random.random() < 0.25:
        return int(random.integers(-extent, extent))
    bounds = [None, *range(-extent - 1, extent + 2)]
    start, stop = (bounds[n] for n in random.integers(len(bounds), size=2))
    return slice(
        start, stop if random.random() < 0.4 else None, int(random.choice([1, 1, 2, -1, -3]))
    )


def random_index(random, shape, advanced):
    """Its arrays can be broadcast together, unless it has a mask."""
    index: list[object] = []
    dim, has_ellipsis = 0, False
    while dim < len(shape) and random.random() < 0.9:
        choice = random.random()
        if choice < 0.1:
            index.append(None)
        elif choice < 0.2 and not has_ellipsis:
            has_ellipsis, dim = True, dim + int(random.integers(len(shape) - dim))
            index.append(...)
        elif advanced and choice < 0.5 and shape[dim]:
            form = [(), (2,), (3, 1), (1,)][random.integers(4)]
            index.append(np.asarray(random.integers(-shape[dim], shape[dim], form)))
            dim += 1
        elif advanced and choice < 0.65:
            dims = int(random.integers(min(2, len(shape) - dim) + 1))
            index.append(np.asarray(random.random(shape[dim : dim + dims]) < 0.6))
            dim += dims
        else:
            index.append(random_basic(random, shape[dim]))
            dim += 1
    return tuple(index)


class Operators(unittest.TestCase):
    def test_each_operator_with_tensors_numbers_and_arrays(self):
        x, y = np.array([[7, -3, 4]], np.int32), np.array([[2], [1]], np.int32)
        names = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift lt le eq ne gt ge"
        for function in (getattr(operator, name) for name in names.split()):
            with self.subTest(function.__name__):
                for a, b in (ts.asarray(x), ts.asarray(y)), (x, ts.asarray(y)), (ts.asarray(x), y):
                    same(function(a, b), function(x, y))
                same(function(ts.asarray(x), 2), function(x, 2))
                same(function(3, ts.asarray(y)), function(3, y))
        for function in operator.neg, operator.pos, operator.abs, operator.invert:
            same(function(ts.asarray(x)), function(x))

    def test_a_python_number_takes_the_tensors_type(self):
        single, small = ts.asarray([1], ts.f32), ts.asarray([1], ts.u8)
        self.assertIs((single * 0.1).dtype, ts.f32)
        self.assertIs((single * 1j).dtype, ts.complex64)
        self.assertIs((single * np.float64(2)).dtype, ts.f64)
        self.assertIs((small + True).dtype, ts.u8)
        self.assertEqual(float(single * 2**70), 2.0**70)
        self.assertEqual(int(ts.asarray(1, ts.u64) + 2**63), 2**63 + 1)
        for number in 256, -1, 2**70:
            with self.assertRaises(OverflowError):
                small + number

    def test_in_place_operators_keep_the_tensor_and_its_type(self):
        x = alias = ts.asarray([1, 2], ts.f32)
        x += ts.asarray([0.5, 0.25])
        same(alias, np.array([1.5, 2.25], np.float32))
        whole = ts.asarray([1, 2])
        with self.assertRaisesRegex(TypeError, "in place"):
            whole /= 2
        with self.assertRaisesRegex(ValueError, r"\(2, 2\)"):
            whole += ts.zeros((2, 2), int)
        same(whole, np.array([1, 2]))

    def test_an_element_is_a_scalar_as_in_numpy(self):
        x = ts.asarray([1, 2])
        x[0], x[1] = x[1], x[0]
        first = total = x[0]
        total += 10
        x[1] += 5
        self.assertEqual((int(first), int(total), [int(each) for each in x]), (2, 12, [2, 6]))

    def test_a_mistake_has_its_class_and_its_line(self):
        x = ts.zeros((2, 3))
        for error, text, mistake in [
            (ValueError, r"\(2, 3\) and \(2\)", lambda: x + ts.zeros(2)),
            (TypeError, "cannot take f64", lambda: x & x),
            (IndexError, "index 2 is out of range", lambda: x[2]),
            (IndexError, "index -4 is out of range", lambda: ts.zeros((LARGE, 3))[:, [0, -4]]),
            (IndexError, "too many", lambda: x[0, 0, 0]),
            (IndexError, "mask", lambda: x[np.array([True])]),
            (IndexError, "integers or bools", lambda: x[ts.zeros(1)]),
            (ValueError, "cannot broadcast", lambda: x.__setitem__(0, [1, 2])),
            (ValueError, "no operation", lambda: _core.apply("nothing", x)),
            (TypeError, "no option", lambda: _core.apply("sum", x, stable=True)),
        ]:
            line = mistake.__code__.co_firstlineno
            with self.assertRaisesRegex(error, f"test_tensors.py:{line}: .*{text}"):
                mistake()
        self.assertRaises(TypeError, operator.add, x, "text")
        self.assertRaises(IndexError, operator.getitem, x, 0.5)
        self.assertRaises(ValueError, bool, x)


class Indexing(unittest.TestCase):
    def test_random_indices_read_and_write_as_in_numpy(self):
        random = np.random.default_rng(1)
        for _ in range(1500):
            shape = tuple(random.choice(5, random.integers(5), p=[0.04, 0.16, 0.3, 0.3, 0.2]))
            array = np.asarray(random.integers(99, size=shape))
            tensor, index = ts.asarray(array), random_index(random, shape, advanced=True)
            try:
                wanted = np.array(array[index])
            except IndexError:
                self.assertRaises(IndexError, operator.getitem, tensor, index)
                continue
            with self.subTest(shape=shape, index=index):
                same(tensor[index], wanted)
                value = random.integers(100, 200, wanted.shape[random.integers(wanted.ndim + 1) :])
                array[index] = tensor[index] = value
                same(tensor, array)

    def test_random_views_of_views_follow_and_change_their_base(self):
        random = np.random.default_rng(2)
        for trial in range(150):
            array = np.arange(24.0).reshape(2, 3, 4)
            shares = IS_ALONE and trial % 3 == 0
            pairs = [(ts.from_dlpack(array.copy()) if shares else ts.asarray(array), array)]
            for _ in range(6):
                tensor, view = pairs[random.integers(len(pairs))]
                index = (*random_index(random, view.shape, advanced=False), None)
                shape = (2, -1) if view.size and view.size % 2 == 0 else (view.size,)
                choices = [(tensor.T, view.T), (tensor.reshape(shape), view.reshape(shape))]
                if view.ndim < 5 and len(index) < 4:
                    choices += [(tensor[index], view[index])] * 2
                tensor, view = choices[random.integers(len(choices))]
                pairs.append((tensor, view))
                tensor, view = pairs[random.integers(len(pairs))]
                tensor += 100
                view += 100
            for tensor, view in pairs:
                same(tensor, view)

    def test_the_two_sides_of_an_assignment_may_overlap(self):
        for size in 9, LARGE:
            array = np.arange(size)
            tensor = ts.asarray(array)
            for x in array, tensor:
                x[1:] = x[:-1]
                x[::-1] += x
                x[x % 3 == 0] = -1
            same(tensor, array)

    def test_the_parts_of_complex_numbers_are_views(self):
        z = ts.asarray([1 + 2j, 3 + 4j])
        imaginary = z[::-1].imag
        imaginary[0] = 9
        z[0] *= 2
        same(z, np.array([2 + 4j, 3 + 9j]))
        same(imaginary, np.array([9.0, 4]))

    def test_a_sharded_tensor_keeps_its_layout(self):
        array = np.arange(35.0).reshape(7, 5)
        tensor = dist.shard(array, "dp,*", dist.mesh("dp", 3))
        for x in array, tensor:
            x[1:] = x[:-1] + 1
            x *= 2
        self.assertEqual((tensor.layout, float(tensor[6, 4])), ("dp,*", array[6, 4]))
        same(tensor[5:0:-2, 1], array[5:0:-2, 1])
        tensor[...] = array + 1
        self.assertEqual(tensor.layout, "dp,*")
        same(tensor, array + 1)


class Laziness(unittest.TestCase):
    def test_an_operation_keeps_the_values_that_it_was_given(self):
        array = np.ones(LARGE)
        x = ts.asarray(array)
        y, copy = x + array, ts.asarray(x, copy=True)
        array[:] = 7
        double(x)
        z = x + y
        x[...] = 0
        double(y)
        for tensor, value in (x, 0.0), (y, 4.0), (z, 4.0), (copy, 1.0):
            same(tensor, np.full(LARGE, value))

    def test_what_is_a_view_and_what_is_a_copy(self):
        for make in [
            lambda xp, x: x[1:3].ravel(),
            lambda xp, x: x[:, ::2].ravel(),
            lambda xp, x: x[:, 0].ravel(),
            lambda xp, x: x.conj(),
            lambda xp, x: xp.diff(x, 0),
            lambda xp, x: xp.einsum("ii->i", x),
            lambda xp, x: xp.einsum("ji", x)[0],
            lambda xp, x: xp.einsum("ij->i", x[:, :1]),
            lambda xp, x: x[xp.asarray(1)],
        ]:
            array = np.arange(16).reshape(4, 4)
            x = ts.asarray(array)
            make(np, array)[...] = make(ts, x)[...] = -1
            same(x, array)

    def test_a_scalar_never_changes(self):
        total = ts.asarray([1.0, 2.0]).sum()
        for other in total[None], total.reshape(1), ts.asarray(total), total.real, total.copy():
            other += 1
        kept = changed = total.astype(ts.f32)
        changed += 1
        self.assertEqual((float(total), float(kept)), (3, 3))

    def test_a_scalar_as_an_index_gives_a_view(self):
        def change(x, order):
            row, column = x[order.argmax()], x[:, None, -order[0]]
            row *= 2
            x[order[2]][1] = 7
            return column + row[0]

        for width, wrap in (3, lambda f: f), (LARGE, lambda f: f), (3, ts.jit):
            array, order = np.arange(3 * width).reshape(3, width), np.array([1, 2, 0])
            x = ts.asarray(array)
            same(wrap(change)(x, ts.asarray(order)), change(array, order))
            same(x, array)
            with self.assertRaisesRegex(IndexError, "index 3 is out of range"):
                x[ts.asarray(order).sum()]

    def test_assignments_that_would_be_lost_raise(self):
        with self.assertRaisesRegex(ValueError, "read-only"):
            ts.zeros(2).imag = 1
        with self.assertRaisesRegex(ValueError, "cannot assign nan"):
            ts.arange(2)[0] = float("nan")

    def test_a_tensor_like_another_is_split_as_that_is(self):
        x = dist.tensor((4, 6), "*,dp", dist.mesh("dp", 2))
        self.assertEqual(ts.zeros_like(x, ts.i32).layout, "*,dp")
        self.assertTrue(0 in x and 1 not in x)

    def test_a_task_on_a_view_writes_its_base(self):
        @ts.task
        def add(x: Region[read_write], y: Region[read]):
            x += y

        for size in 4, LARGE:
            x = ts.asarray(np.arange(size)) + 0
            add(x[1::2], x[::2])
            same(x, np.arange(size) * (1 + np.arange(size) % 2) - np.arange(size) % 2)

    @unittest.skipUnless(IS_ALONE, "only one rank shares memory")
    def test_an_operation_has_finished_with_shared_memory_when_it_returns(self):
        for size in 4, LARGE:
            array = np.ones(size)
            shared = ts.from_dlpack(array)
            before = shared * 2
            shared[1:] += shared[:-1]
            assert_array_equal(array[:3], [1, 2, 2])
            array[:] = 5
            same(before, np.full(size, 2.0))
            exported = np.from_dlpack(before[::2])
            before += shared
            assert_array_equal(exported, np.full(size // 2, 7))

    def test_a_long_loop_gives_numpys_values(self):
        results = []
        for xp in np, ts:
            x, v = xp.asarray(np.linspace(0, 1, LARGE)), xp.zeros(LARGE)
            for step in range(150):
                v -= (0.01 + step * 1e-5) * x
                x = x + 0.01 * v
            results.append(np.asarray(x))
        assert_allclose(results[0], results[1], atol=1e-12)

    def test_an_index_that_is_found_to_be_out_of_range_later_names_its_line(self):
        if not IS_ALONE:
            self.skipTest("a task that fails ends a job of several ranks")
        x = ts.zeros(LARGE)
        take = lambda: x[ts.asarray(np.arange(LARGE)) + 1]  # noqa: E731
        line = take.__code__.co_firstlineno
        with self.assertRaisesRegex(IndexError, f"test_tensors.py:{line}.*out of range"):
            np.asarray(take())
        same(x + 1, np.ones(LARGE))


class Collectives(unittest.TestCase):
    def test_those_that_change_only_the_layout(self):
        array, mesh = np.arange(35).reshape(5, 7), dist.mesh(("dp", "tp"), (2, 3))
        x = dist.shard(array, "dp,tp", mesh)
        for result, layout in [
            (dist.all_gather(x), "*,*"),
            (dist.all_gather(x, "dp"), "*,tp"),
            (dist.all_to_all(x, "tp", 0), "dp+tp,*"),
            (dist.broadcast(x), "*,*"),
            (dist.scatter(ts.asarray(array), "tp", -1, mesh), "*,tp"),
        ]:
            self.assertEqual((result.layout, result.mesh), (layout, mesh))
            same(result, array)

    def test_those_that_combine_blocks(self):
        array, mesh = np.arange(24, dtype=np.int32).reshape(12, 2), dist.mesh(("dp", "tp"), (2, 3))
        x = dist.shard(array, "dp+tp,*", mesh)
        same(dist.all_reduce(x, "tp"), array.reshape(2, 3, 2, 2).sum(1, np.int32).reshape(4, 2))
        scattered = dist.reduce_scatter(x, "dp", "max", dim=1)
        self.assertEqual(scattered.layout, "tp,dp")
        same(scattered, array[6:])
        with self.assertRaisesRegex(ValueError, "5 elements for 2 blocks"):
            dist.all_reduce(dist.tensor(5, "dp", mesh))
        with self.assertRaisesRegex(ValueError, "shard"):
            dist.all_reduce(x + 1, "dp")


if __name__ == "__main__":
    main()
