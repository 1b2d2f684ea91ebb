"""DLPack with PyTorch, JAX and CuPy, on a GPU."""

import importlib
import os
import unittest

import numpy as np
from numpy.testing import assert_array_equal
from support import main, needs

import tessera as ts
from tessera import Region, dist, read_write

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
on_gpu = unittest.skipUnless(ts.runtime.has_gpu(), "there is no GPU")


@ts.task
def double(x: Region[read_write]):
    x *= 2


def samples():
    for dims in range(9):
        yield np.arange(1, 2**dims + 1, dtype="f4").reshape((2,) * dims)


@on_gpu
class Tessera(unittest.TestCase):
    """Tessera as its own consumer, which needs no other library."""

    def test_gpu_memory_goes_out_and_comes_back(self):
        for values in samples():
            tensor = ts.asarray(values)
            self.assertEqual(tensor.__dlpack_device__(), (2, 0))
            twin = ts.from_dlpack(Wrapped(tensor))
            self.assertEqual(twin.__dlpack_device__(), (2, 0))
            double(twin)
            assert_array_equal(np.asarray(tensor), 2 * values)
            double(tensor)
            assert_array_equal(np.from_dlpack(twin), 4 * values)
            assert_array_equal(np.asarray(ts.asarray(Wrapped(twin))), 4 * values)
            del twin
            assert_array_equal(np.from_dlpack(tensor), 4 * values)

    def test_a_local_part_on_the_gpu(self):
        assert_array_equal(np.asarray(dist.from_local(Wrapped(ts.asarray([1, 2])))), [1, 2])


class Wrapped:
    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


@on_gpu
@needs("torch")
class Torch(unittest.TestCase):
    def test_both_ways_share_memory(self):
        torch = importlib.import_module("torch")
        for values in samples():
            for device in "cpu", "cuda":
                theirs = torch.tensor(values, device=device)
                ours = ts.from_dlpack(theirs)
                theirs += 1
                double(ours)
                assert_array_equal(theirs.cpu().numpy(), 2 * values + 2)
                self.assertEqual(torch.from_dlpack(ours).data_ptr(), theirs.data_ptr())
            ours = ts.asarray(values)
            theirs = torch.from_dlpack(ours)
            self.assertTrue(theirs.is_cuda)
            theirs += 1
            assert_array_equal(np.asarray(ours), values + 1)

    def test_strides_and_narrow_floats(self):
        torch = importlib.import_module("torch")
        for dtype in torch.bfloat16, torch.float16, torch.bool:
            theirs = torch.arange(12, device="cuda").reshape(3, 4).to(dtype).T[::2]
            ours = dist.shard(theirs, "dp", dist.mesh("dp", 2))
            self.assertTrue(torch.equal(torch.from_dlpack(ours), theirs))


@on_gpu
@needs("cupy")
class CuPy(unittest.TestCase):
    def test_both_ways_share_memory(self):
        cupy = importlib.import_module("cupy")
        for values in samples():
            theirs = cupy.asarray(values)
            double(ts.from_dlpack(theirs))
            assert_array_equal(theirs.get(), 2 * values)
            ours = ts.asarray(values)
            theirs = cupy.from_dlpack(ours)
            double(ours)
            assert_array_equal(theirs.get(), 2 * values)


@on_gpu
@needs("jax")
class Jax(unittest.TestCase):
    def test_both_ways(self):
        jnp = importlib.import_module("jax.numpy")
        for values in samples():
            ours = ts.asarray(jnp.asarray(values))
            double(ours)
            assert_array_equal(np.asarray(jnp.from_dlpack(ours) + 1), 2 * values + 1)
            assert_array_equal(np.asarray(ts.from_dlpack(jnp.asarray(values))), values)


if __name__ == "__main__":
    main()
