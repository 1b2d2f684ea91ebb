"""DLPack's Python protocol. The capsules themselves are made and read in C."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from . import _core, runtime
from ._dtypes import memory_of

if TYPE_CHECKING:
    from ._tensor import Tensor

CPU = (1, 0)
GPU = (2, 0)
_GPU_TYPES = (2, 13)  # CUDA's device memory, and its managed memory
_DEFAULT_STREAM = 1


def borrow(array: Any) -> _core.Memory:
    """The memory of another library's array."""
    if isinstance(array, np.ndarray):
        if not (array.dtype.isnative and array.flags.aligned):
            raise BufferError("an array that is byte-swapped or not aligned cannot be shared")
        return memory_of(array)
    stream = {"stream": _DEFAULT_STREAM} if array.__dlpack_device__()[0] in _GPU_TYPES else {}
    try:
        capsule = array.__dlpack__(max_version=(1, 1), **stream)
    except TypeError:  # which is how the protocol finds a producer of an earlier version
        capsule = array.__dlpack__(**stream)
    return _core.Memory(capsule)


def device_of(tensor: Tensor) -> tuple[int, int]:
    on_gpu = tensor._shares_gpu
    if on_gpu is None:
        on_gpu = runtime.has_gpu() and runtime.rank_count() == 1
    return GPU if on_gpu else CPU


def export(
    tensor: Tensor, stream: Any, versioned: bool, device: tuple[int, int] | None, copy: bool | None
) -> Any:
    # Consumers of GPU memory always name a stream. NumPy names none, and cannot use such memory.
    if device is None:
        device = CPU if stream is None else device_of(tensor)
    on_gpu = tuple(device) == GPU
    is_alone = runtime.rank_count() == 1
    if tuple(device) != CPU and not (on_gpu and is_alone and runtime.has_gpu()):
        raise BufferError(f"this tensor cannot be exported to DLPack's device {tuple(device)}")
    if not copy and is_alone and tensor._shares_gpu in (None, on_gpu):
        return _core.to_dlpack(tensor, on_gpu, versioned, False)
    if copy is False:
        reason = "it shares another kind of memory" if is_alone else "there are several ranks"
        raise BufferError(f"this tensor can be exported only as a copy, because {reason}")
    if on_gpu:
        return _core.to_dlpack(tensor._create(source=tensor), True, versioned, True)
    snapshot = _core.Memory(np.empty(tensor.shape, tensor.dtype.bits), tensor.dtype.code)
    tensor._read(snapshot)
    return _core.to_dlpack(snapshot, False, versioned, True)
