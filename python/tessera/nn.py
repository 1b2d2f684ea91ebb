"""The layers of neural networks, as functions of tensors.

Floats narrower than f32 are computed in f32, and each result is rounded once.
"""

from __future__ import annotations

import math
from typing import Any

from ._creation import arange, full
from ._dtypes import float32, int64
from ._namespace import Axes, apply, tensor_of
from ._tensor import Tensor
from ._windows import avg_pool, conv, max_pool
from .random import Generator

__all__ = [
    "KVCache", "attention", "avg_pool", "conv", "cross_entropy", "dense", "dropout", "embedding",
    "gelu", "layer_norm", "log_softmax", "logsumexp", "max_pool", "relu", "rms_norm", "rotary",
    "sample", "sigmoid", "silu", "softmax",
]  # fmt: skip


def relu(x: Any, /) -> Tensor:
    """`x` where it is positive, and otherwise 0.

    >>> print(nn.relu([-1.0, 2.0]))
    [0. 2.]
    """
    return apply("relu", x)


def sigmoid(x: Any, /) -> Tensor:
    """`1 / (1 + exp(-x))`.

    >>> print(nn.sigmoid(0.0))
    0.5
    """
    return apply("sigmoid", x)


def silu(x: Any, /) -> Tensor:
    """`x * sigmoid(x)`.

    >>> f"{nn.silu(1.0):.4f}"
    '0.7311'
    """
    return apply("silu", x)


def gelu(x: Any, /, approximate: str = "none") -> Tensor:
    """`x` times the normal distribution's probability below it, or the "tanh" approximation.

    >>> f"{nn.gelu(1.0):.4f} {nn.gelu(1.0, 'tanh'):.4f}"
    '0.8413 0.8412'
    """
    return apply("gelu", x, approximate=approximate)


def softmax(x: Any, /, axis: Axes = -1) -> Tensor:
    """The exponentials, scaled so that they add up to 1 along a dimension.

    >>> print(nn.softmax([1000.0, 1000.0]))
    [0.5 0.5]
    """
    x = tensor_of(x)
    return apply("softmax", x, axis=tuple(range(x.ndim)) if axis is None else axis)


def log_softmax(x: Any, /, axis: Axes = -1) -> Tensor:
    """The logarithm of `softmax`, with no underflow.

    >>> print(nn.log_softmax([0.0, -1000.0]))
    [    0. -1000.]
    """
    x = tensor_of(x)
    return apply("log_softmax", x, axis=tuple(range(x.ndim)) if axis is None else axis)


def logsumexp(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))` along some dimensions, by default all, with no overflow.

    >>> print(nn.logsumexp([1000.0, 0.0]))
    1000.0
    """
    return apply("logsumexp", x, axis=axis, keepdims=keepdims)


def layer_norm(x: Any, /, weight: Any = None, bias: Any = None, *, eps: float = 1e-5) -> Tensor:
    """Gives the last dimension a mean of 0 and a variance of 1, then scales and shifts it.

    >>> print(nn.layer_norm([1.0, 5.0], eps=0))
    [-1.  1.]
    """
    return apply("layer_norm", x, weight, bias, eps=eps)


def rms_norm(x: Any, /, weight: Any = None, *, eps: float = 1e-5) -> Tensor:
    """Gives the last dimension a mean square of 1, and then scales it.

    >>> print(nn.rms_norm([2.0, -2.0], eps=0))
    [ 1. -1.]
    """
    return apply("rms_norm", x, weight, eps=eps)


def dense(x: Any, /, weight: Any, bias: Any = None, *, dtype: Any = None) -> Tensor:
    """`x @ weight + bias`, with the products in `dtype`, which is also the result's type.

    With `f8_e4m3` or `f8_e5m2`, `x` and `weight` are each scaled by a power of two to fit that
    type, and the result is bf16. The gradient's products then scale the cotangent to fit `f8_e5m2`.

    >>> print(nn.dense([[1000.0, 2100.0]], [[1.0], [0.5]], [16.0], dtype=ts.f8_e4m3))
    [[2064.]]
    """
    return apply("dense", x, weight, bias, dtype=dtype)


def embedding(table: Any, indices: Any, /) -> Tensor:
    """A row of the table for each index.

    >>> nn.embedding([[1, 2], [3, 4]], [1]).tolist()
    [[3, 4]]
    """
    return apply("take", table, indices, axis=0)


def dropout(x: Any, /, rate: float, generator: Generator) -> Tensor:
    """Sets each element to zero with this probability, and scales the others to keep the mean.

    >>> ts.unique(nn.dropout(ts.ones(64), 0.5, ts.random.default_rng(1))).tolist()
    [0.0, 2.0]
    """
    if not isinstance(rate, Tensor) and not 0 <= rate <= 1:
        raise ValueError(f"the rate of dropout must be from 0 to 1, not {rate}")
    x, kept = tensor_of(x), 1 - rate + (rate == 1)  # so that no gradient is divided by zero
    return apply("where", generator.random(x.shape, float32) < rate, 0, x / kept)


def rotary(
    x: Any,
    /,
    positions: Any = 0,
    *,
    base: float = 10000.0,
    frequencies: Any = None,
    interleaved: bool = False,
) -> Tensor:
    """Rotates pairs of elements of `x`, whose shape is (..., length, heads, width), by position.

    `positions` has one for each of `length`, or is the first. Pair i is elements i and
    i + width / 2, or two neighbours if `interleaved`. Its frequency is by default
    `base ** (-2 * i / width)`.

    >>> nn.rotary([[[1.0, 0.0]]], positions=1).round(4).tolist()
    [[[0.5403, 0.8415]]]
    """
    return apply("rotary", x, positions, frequencies, base=base, interleaved=interleaved)


class KVCache:
    """Room for the keys and values of `capacity` positions, for `attention`.

    Its `length` is a tensor, so that one traced function serves every position. Assign 0 to it to
    start again. Going past the capacity is an error.

    >>> cache = nn.KVCache(batch=1, capacity=8, heads=2, width=4)
    >>> x = ts.ones((1, 3, 2, 4), ts.float32)
    >>> nn.attention(x, x, x, causal=True, cache=cache).shape, int(cache.length)
    ((1, 3, 2, 4), 3)
    """

    def __init__(
        self, batch: int, capacity: int, heads: int, width: int, dtype: Any = float32
    ) -> None:
        self.keys = full((batch, capacity, heads, width), 0, dtype)
        self.values = full(self.keys.shape, 0, dtype)
        self.length = full((), 0, int64)

    def append(self, keys: Any, values: Any) -> None:
        """Stores the keys and values of the next positions."""
        count = keys.shape[1]
        wanted = (len(self.keys), count, *self.keys.shape[2:])
        if keys.shape != wanted or values.shape != wanted:
            raise ValueError(
                f"a cache of shape {self.keys.shape} cannot take keys of shape {keys.shape} and "
                f"values of shape {values.shape}"
            )
        places = self.length + arange(count)
        self.keys[:, places] = keys
        self.values[:, places] = values
        self.length[...] = self.length + count


def attention(
    queries: Any,
    keys: Any,
    values: Any,
    /,
    *,
    causal: bool = False,
    mask: Any = None,
    scale: float | None = None,
    start: Any = None,
    cache: KVCache | None = None,
) -> Tensor:
    """Scaled dot-product attention, on tensors of shape (batch, length, heads, width).

    The keys and values may have fewer heads, each of which serves a group of the queries'. `start`
    is the position of the first query among the keys, and may be a tensor. By default the queries
    have the last positions. No query sees past the last query, nor with `causal` past itself.
    `mask` broadcasts to (batch, heads, queries, keys), and says what may be seen or is added to the
    scores. A `cache` gets the keys and values appended, and all that it holds is attended to.

    >>> zeros, values = ts.zeros((1, 2, 1, 1)), ts.asarray([2.0, 4.0]).reshape(1, 2, 1, 1)
    >>> print(nn.attention(zeros, zeros, values, causal=True).ravel())
    [2. 3.]
    """
    if cache is not None:
        if start is not None:
            raise ValueError("attention takes a start or a cache, which knows its own, not both")
        cache.append(keys, values)
        keys, values, start = cache.keys, cache.values, cache.length - queries.shape[1]
    return apply("attention", queries, keys, values, mask, start, causal=causal, scale=scale)


def cross_entropy(
    logits: Any, targets: Any, /, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """`-log_softmax(logits)` at each target's class, which indexes the last dimension.

    `reduction` is "mean", "sum" or "none". Targets that are `ignore_index` do not count.

    >>> f"{nn.cross_entropy([[0.0, 0.0]], [1]):.4f}"
    '0.6931'
    """
    return apply("cross_entropy", logits, targets, ignore_index=ignore_index, reduction=reduction)


def sample(
    logits: Any,
    /,
    generator: Generator,
    *,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float = 1.0,
) -> Tensor:
    """Draws an index of the last dimension, with the probabilities `softmax(logits / temperature)`.

    A temperature of 0 gives the largest. Only the `top_k` likeliest may be drawn, and of those the
    fewest that have `top_p` of their probability. Any that ties with the last of them may be too.

    >>> print(nn.sample([[0.0, 9.0, 1.0]] * 3, ts.random.default_rng(0), top_p=0.9))
    [1 1 1]
    """
    if not (temperature >= 0 and 0 < top_p <= 1 and (top_k is None or top_k > 0)):
        raise ValueError(
            "sample needs a temperature of at least 0, a top_k of at least 1, and a top_p above 0 "
            f"and up to 1; it has {temperature}, {top_k} and {top_p}"
        )
    if temperature == 0:
        return apply("argmax", logits, axis=-1)
    scores = tensor_of(logits).astype(float32) / temperature
    if top_k is not None or top_p < 1:
        best = -apply("sort", -scores, axis=-1)[..., :top_k]
        if top_p < 1:
            shares = softmax(best)
            is_needed = apply("cumulative_sum", shares, axis=-1) - shares < top_p
            best = apply("where", is_needed, best, math.inf)
        least = apply("min", best, axis=-1, keepdims=True)
        scores = apply("where", scores >= least, scores, -math.inf)
    # The largest sum of a score and of Gumbel noise has the wanted distribution.
    noise = -apply("log", -apply("log", generator.random(scores.shape, float32)))
    return apply("argmax", scores + noise, axis=-1)
