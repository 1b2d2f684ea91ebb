"""What only a job of one rank does: sharing memory, and going on after a task has failed."""

import gc
import unittest
import weakref

import numpy as np
from numpy.testing import assert_array_equal
from support import main

import tessera as ts
from tessera import Region, dist, read, read_write, write


@ts.task
def double(x: Region[read_write]):
    x *= 2


@ts.task
def assign(x: Region[read], y: Region[write]):
    y[...] = x


def address_in_task(tensor):
    @ts.task
    def find(x: Region[read], address: Region[write]):
        address[...] = x.ctypes.data

    address = ts.zeros((), ts.u64)
    find(tensor, address)
    return int(address)


class Foreign:
    """An array of some other library, which has nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class Sharing(unittest.TestCase):
    def test_an_import_is_used_in_place_and_is_done_with_when_a_launch_returns(self):
        for dims in range(9):
            base = np.arange(2.0 ** (dims + 1)).reshape((2,) * (dims + 1))
            view = base[..., 1].T[::-1] if 0 < dims <= 4 else base[1, ...]
            for array in view, Foreign(view):
                tensor, wanted = ts.from_dlpack(array), 2 * (view + 1)
                view += 1
                double(tensor)
                assert_array_equal(view, wanted)
                self.assertEqual(address_in_task(tensor), view.ctypes.data)

    def test_an_export_is_the_tensors_own_memory(self):
        for dims in range(9):
            values = np.arange(2.0**dims).reshape((2,) * dims)
            tensor = ts.asarray(values)
            double(tensor)
            array = np.from_dlpack(tensor)
            self.assertEqual(address_in_task(tensor), array.ctypes.data)
            double(tensor)
            assert_array_equal(array, 4 * values)
            del array
            double(tensor)
            assert_array_equal(np.asarray(tensor), 8 * values)

    def test_a_sharded_tensor_is_exported_whole(self):
        tensor = dist.shard(np.arange(7), "dp", dist.mesh("dp", 3))
        double(tensor.parts())
        array = np.from_dlpack(tensor)
        double(tensor.parts())
        assert_array_equal(array, 4 * np.arange(7))

    def test_every_type_and_an_empty_tensor(self):
        for dtype in ts.bool, ts.u16, ts.bf16, ts.f8_e4m3, ts.f8_e5m2, ts.f16, ts.complex128:
            for values in [0, 1], np.zeros((2, 0)):
                tensor = ts.from_dlpack(Foreign(ts.asarray(values, dtype)))
                self.assertIs(tensor.dtype, dtype)
                assert_array_equal(np.asarray(tensor), values)

    def test_each_side_keeps_the_memory_alive_and_no_longer(self):
        array = np.from_dlpack(ts.asarray(np.arange(100_000)))
        for _ in range(3):
            double(ts.asarray(np.ones(100_000, int)))
        ts.runtime.wait()
        assert_array_equal(array, np.arange(100_000))
        values = np.ones(3)
        alive, tensor = weakref.ref(values), ts.from_dlpack(Foreign(values))
        del values
        self.assertIsNotNone(alive())
        del tensor
        self.assertIsNone(alive())

    def test_a_copy_shares_nothing(self):
        values = np.ones(3)
        double(ts.from_dlpack(values, copy=True))
        double(ts.asarray(Foreign(values)))
        assert_array_equal(values, np.ones(3))
        double(ts.asarray(values, copy=False))
        assert_array_equal(values, np.full(3, 2))

    def test_what_cannot_be_shared_raises(self):
        repeated, result = ts.from_dlpack(np.broadcast_to(3.0, (2, 2))), ts.zeros((2, 2))
        with self.assertRaisesRegex(ValueError, "read-only"):
            double(repeated)
        assign(repeated, result)
        assert_array_equal(np.asarray(result), np.full((2, 2), 3))
        with self.assertRaisesRegex(ValueError, "contiguous"):
            ts.from_dlpack(np.zeros((2,) * 6).T)
        with self.assertRaisesRegex(ValueError, "copy=False"):
            ts.asarray([1, 2], copy=False)


class Failures(unittest.TestCase):
    def fails(self, function, text):
        x, y, other = ts.zeros(2), ts.zeros(2), ts.asarray([1.0])
        ts.task(function)(x)
        assign(x, y)
        double(other)
        self.assertEqual(float(other), 2)
        with self.assertRaisesRegex(ts.TaskError, text):
            np.asarray(y)
        assign(ts.asarray([1.0, 2]), y)
        assert_array_equal(np.asarray(y), [1, 2])
        ts.runtime.wait()

    def test_the_traceback_reaches_what_depends_on_the_task(self):
        def inner():
            return {"here": 1}["missing"]

        def broken(x: Region[write]):
            inner()

        self.fails(broken, r'(?s)test_one_rank.py:\d+.*in broken.*\}\["missing"\].*KeyError')

    def test_a_task_that_uses_the_runtime_fails_and_does_not_hang(self):
        def nested(x: Region[write]):
            ts.zeros(ts.runtime.rank_count())

        self.fails(nested, "a task or a mapper cannot use tensors")

    def test_a_task_that_keeps_its_piece_fails(self):
        kept = []

        def keeps(x: Region[write]):
            kept.append(x[1:])

        self.fails(keeps, "kept a piece")

    def test_a_task_that_returns_its_result_fails(self):
        def returns(x: Region[write]):
            return x + 1

        self.fails(returns, "returns nothing")

    def test_a_failure_on_shared_memory_raises_at_the_launch(self):
        @ts.task
        def broken(x: Region[read_write]):
            raise IndexError("lost")

        tensor = ts.from_dlpack(np.ones(2))
        with self.assertRaisesRegex(ts.TaskError, "IndexError: lost"):
            broken(tensor)
        double(tensor)
        assert_array_equal(np.asarray(tensor), [2, 2])

    def test_a_task_that_is_dropped_frees_its_function(self):
        def function(x: Region[write]):
            x[:] = 1

        alive, x = weakref.ref(function), ts.zeros(1)
        ts.task(function)(x)
        del function
        gc.collect()
        ts.runtime.wait()
        self.assertEqual((alive(), float(x)), (None, 1))


if __name__ == "__main__":
    main()
