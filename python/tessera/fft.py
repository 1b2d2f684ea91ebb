"""Fourier transforms, as in NumPy and the array API standard.

Every length takes O(n log n). `n` or `s` cuts the input off or pads it with zeros. `norm` says
which direction is divided by the number of points: "backward", "forward", or with "ortho" each by
its square root. Floats of up to 32 bits give single precision, and other types double.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from ._creation import arange
from ._dtypes import float64
from ._methods import check_device
from ._namespace import Axes, apply, tensor_of
from ._shapes import roll
from ._tensor import Tensor
from ._types import astype, isdtype

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

Sizes = Sequence[int] | None


def fft(x: Any, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Tensor:
    """The transform along one axis.

    >>> ts.fft.fft([1, 1, 1, 1]).real.tolist()
    [4.0, 0.0, 0.0, 0.0]
    """
    return apply("fft", x, n=n, axis=axis, norm=norm)


def ifft(x: Any, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Tensor:
    """The inverse of `fft`.

    >>> ts.fft.ifft([4, 0, 0, 0]).real.tolist()
    [1.0, 1.0, 1.0, 1.0]
    """
    return apply("ifft", x, n=n, axis=axis, norm=norm)


def rfft(x: Any, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Tensor:
    """The `n // 2 + 1` frequencies of a real signal that are not negative.

    >>> ts.fft.rfft([1, 1, 1, 1]).real.tolist()
    [4.0, 0.0, 0.0]
    """
    return apply("rfft", x, n=n, axis=axis, norm=norm)


def irfft(x: Any, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Tensor:
    """The inverse of `rfft`. By default, the result has an even length.

    >>> ts.fft.irfft([4, 0, 0]).tolist()
    [1.0, 1.0, 1.0, 1.0]
    """
    return apply("irfft", x, n=n, axis=axis, norm=norm)


def hfft(x: Any, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Tensor:
    """The real spectrum of a Hermitian signal, of which `x` is the first half.

    >>> ts.fft.hfft([1, 1, 1]).tolist()
    [4.0, 0.0, 0.0, 0.0]
    """
    return apply("hfft", x, n=n, axis=axis, norm=norm)


def ihfft(x: Any, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Tensor:
    """The inverse of `hfft`.

    >>> ts.fft.ihfft([4, 0, 0, 0]).real.tolist()
    [1.0, 1.0, 1.0]
    """
    return apply("ihfft", x, n=n, axis=axis, norm=norm)


def fftn(x: Any, /, s: Sizes = None, axes: Sizes = None, norm: str | None = "backward") -> Tensor:
    """The transform along several axes, by default all.

    >>> ts.fft.fftn(ts.ones((4, 6))).shape
    (4, 6)
    """
    return apply("fftn", x, s=s, axes=axes, norm=norm)


def ifftn(x: Any, /, s: Sizes = None, axes: Sizes = None, norm: str | None = "backward") -> Tensor:
    """The inverse of `fftn`.

    >>> ts.fft.ifftn(ts.ones((4, 6))).shape
    (4, 6)
    """
    return apply("ifftn", x, s=s, axes=axes, norm=norm)


def rfftn(x: Any, /, s: Sizes = None, axes: Sizes = None, norm: str | None = "backward") -> Tensor:
    """The transform of a real signal along several axes, by default all. The last one is halved.

    >>> ts.fft.rfftn(ts.ones((4, 6))).shape
    (4, 4)
    """
    return apply("rfftn", x, s=s, axes=axes, norm=norm)


def irfftn(x: Any, /, s: Sizes = None, axes: Sizes = None, norm: str | None = "backward") -> Tensor:
    """The inverse of `rfftn`.

    >>> ts.fft.irfftn(ts.ones((4, 6))).shape
    (4, 10)
    """
    return apply("irfftn", x, s=s, axes=axes, norm=norm)


def fft2(
    x: Any, /, s: Sizes = None, axes: Sizes = (-2, -1), norm: str | None = "backward"
) -> Tensor:
    """The transform along two axes.

    >>> ts.fft.fft2(ts.ones((4, 6))).shape
    (4, 6)
    """
    return apply("fftn", x, s=s, axes=axes, norm=norm)


def ifft2(
    x: Any, /, s: Sizes = None, axes: Sizes = (-2, -1), norm: str | None = "backward"
) -> Tensor:
    """The inverse of `fft2`.

    >>> ts.fft.ifft2(ts.ones((4, 6))).shape
    (4, 6)
    """
    return apply("ifftn", x, s=s, axes=axes, norm=norm)


def rfft2(
    x: Any, /, s: Sizes = None, axes: Sizes = (-2, -1), norm: str | None = "backward"
) -> Tensor:
    """The transform of a real signal along two axes. The last one is halved.

    >>> ts.fft.rfft2(ts.ones((4, 6))).shape
    (4, 4)
    """
    return apply("rfftn", x, s=s, axes=axes, norm=norm)


def irfft2(
    x: Any, /, s: Sizes = None, axes: Sizes = (-2, -1), norm: str | None = "backward"
) -> Tensor:
    """The inverse of `rfft2`.

    >>> ts.fft.irfft2(ts.ones((4, 6))).shape
    (4, 10)
    """
    return apply("irfftn", x, s=s, axes=axes, norm=norm)


def _frequencies(n: int, d: float, dtype: Any, device: Any, *, is_real: bool) -> Tensor:
    check_device(device)
    dtype = float64 if dtype is None else dtype
    if operator.index(n) < 1:
        raise ValueError(f"a transform cannot have {n} points")
    if not isdtype(dtype, "real floating"):
        raise TypeError(f"frequencies are real floating-point numbers, not {dtype}")
    numbers = arange(n // 2 + 1) if is_real else (arange(n) + n // 2) % n - n // 2
    return astype(numbers * (1 / (n * d)), dtype, copy=False)


def fftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: Any = None) -> Tensor:
    """The frequencies that `fft` gives for `n` samples that are `d` apart.

    >>> ts.fft.fftfreq(4).tolist()
    [0.0, 0.25, -0.5, -0.25]
    """
    return _frequencies(n, d, dtype, device, is_real=False)


def rfftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: Any = None) -> Tensor:
    """The frequencies that `rfft` gives for `n` samples that are `d` apart.

    >>> ts.fft.rfftfreq(4).tolist()
    [0.0, 0.25, 0.5]
    """
    return _frequencies(n, d, dtype, device, is_real=True)


def _shift(x: Tensor, axes: Axes, direction: int) -> Tensor:
    if axes is None:
        axes = range(x.ndim)
    listed = list(axes) if isinstance(axes, Sequence) else [axes]
    return roll(x, [direction * (x.shape[axis] // 2) for axis in listed], listed)


def fftshift(x: Any, /, axes: Axes = None) -> Tensor:
    """Moves the frequency 0 to the middle.

    >>> print(ts.fft.fftshift([0, 1, 2, -2, -1]))
    [-2 -1  0  1  2]
    """
    return _shift(tensor_of(x), axes, 1)


def ifftshift(x: Any, /, axes: Axes = None) -> Tensor:
    """The inverse of `fftshift`.

    >>> print(ts.fft.ifftshift([-2, -1, 0, 1, 2]))
    [ 0  1  2 -2 -1]
    """
    return _shift(tensor_of(x), axes, -1)
