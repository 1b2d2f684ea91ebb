"""Convolution and pooling, which `nn` exports.

An operand is (batch, channels, space...), with 1 to 3 dimensions of space. A size is one integer,
or one for each dimension of space. `padding` is added at both ends. It may also be "valid", which
is none, or "same", with which each extent is divided by its stride and rounded up.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from ._namespace import apply
from ._tensor import Tensor

Sizes = int | Sequence[int]


def conv(
    x: Any,
    weight: Any,
    /,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Slides weights of (filters, channels / groups, kernel...) over `x`, without flipping them.

    >>> nn.conv([[[1.0, 2.0, 4.0]]], [[[-1.0, 1.0]]]).tolist()
    [[[1.0, 2.0]]]
    """
    return apply(
        "conv",
        x,
        weight,
        bias,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=operator.index(groups),
    )


def max_pool(
    x: Any,
    /,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
) -> Tensor:
    """The greatest element of each window. By default, the stride is the window's size.

    >>> nn.max_pool([[[1, 3, 4, 2]]], 2).tolist()
    [[[3, 4]]]
    """
    return apply(
        "max_pool", x, kernel_size=kernel_size, stride=stride, padding=padding, dilation=dilation
    )


def avg_pool(
    x: Any, /, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes | str = 0
) -> Tensor:
    """The mean of each window, in which padding counts as zeros. The stride is as in `max_pool`.

    >>> nn.avg_pool([[[1, 3, 4, 2]]], 2).tolist()
    [[[2.0, 3.0]]]
    """
    return apply("avg_pool", x, kernel_size=kernel_size, stride=stride, padding=padding)
