"""Random numbers, whose values depend on neither the layout nor the number of ranks.

The names are NumPy's, but the numbers are not. The functions of this module draw from one
generator, whose seed is 0 until `seed` is called.
"""

from __future__ import annotations

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from . import _core, runtime
from ._creation import arange, full
from ._dtypes import uint64
from ._fallback import call_numpy
from ._namespace import apply, tensor_of
from ._tensor import Shape, Tensor, shape_of

__all__ = [
    "Generator", "choice", "default_rng", "normal", "permutation", "rand", "randint", "randn",
    "random", "seed", "uniform",
]  # fmt: skip

Size = Shape | None


def _is_draw(name: str) -> bool:
    """Whether it is a method by which NumPy's generators draw."""
    is_other = name.startswith("_") or name in ("bit_generator", "spawn")
    return not is_other and hasattr(np.random.Generator, name)


def _size_of(size: Size, *parameters: Any) -> tuple[int, ...]:
    common = np.broadcast_shapes(*map(np.shape, parameters))
    shape = common if size is None else shape_of(size)
    if common and np.broadcast_shapes(common, shape) != shape:
        raise ValueError(f"parameters of shape {common} do not broadcast to the size {shape}")
    return shape


def _check_scale(scale: Any) -> None:
    if not isinstance(scale, Tensor) and np.any(np.less(scale, 0)):
        raise ValueError(f"a scale cannot be negative, as {scale} is")


def _check_probabilities(p: Tensor, least_positive: int) -> None:
    """Under `jit` and in a dry run, they have no values to check."""
    if _core.is_tracing() or runtime.is_dry_run():
        return
    if not ((p >= 0) & (p < math.inf)).all() & ((p > 0).sum() >= least_positive):
        raise ValueError(
            f"the probabilities must be finite and not negative, and {least_positive} or more "
            "must be positive"
        )


class Generator:
    """A stream of random numbers.

    Its `key` and `counter` are tensors. So a function under `jit` draws new numbers in each call,
    and a checkpoint can hold the stream's place.

    >>> ts.random.default_rng(7).random((2, 3)).shape
    (2, 3)
    """

    def __init__(self, seed: int) -> None:
        self.key = full((), operator.index(seed), uint64)
        self.counter = full((), 0, uint64)

    def _draw(self, kind: str, shape: tuple[int, ...], dtype: Any, *bounds: Any) -> Tensor:
        drawn = apply(f"random_{kind}", self.key, self.counter, *bounds, shape=shape, dtype=dtype)
        self.counter[...] = self.counter + math.prod(shape)
        return drawn

    def random(self, size: Size = None, dtype: Any = None) -> Tensor:
        """Uniform in [0, 1)."""
        return self._draw("uniform", _size_of(size), dtype)

    def uniform(
        self, low: Any = 0.0, high: Any = 1.0, size: Size = None, dtype: Any = None
    ) -> Tensor:
        """Uniform between two bounds."""
        low, high = (tensor_of(each) if np.ndim(each) else each for each in (low, high))
        return apply("add", self.random(_size_of(size, low, high), dtype) * (high - low), low)

    def standard_normal(self, size: Size = None, dtype: Any = None) -> Tensor:
        """Normal, with mean 0 and standard deviation 1."""
        return self._draw("normal", _size_of(size), dtype)

    def normal(
        self, loc: Any = 0.0, scale: Any = 1.0, size: Size = None, dtype: Any = None
    ) -> Tensor:
        """Normal, with mean `loc` and standard deviation `scale`."""
        _check_scale(scale)
        return apply("add", self.standard_normal(_size_of(size, loc, scale), dtype) * scale, loc)

    def exponential(self, scale: Any = 1.0, size: Size = None, dtype: Any = None) -> Tensor:
        """Exponential, with mean `scale`."""
        _check_scale(scale)
        return apply("multiply", -apply("log1p", -self.random(_size_of(size, scale), dtype)), scale)

    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Size = None,
        dtype: Any = None,
        endpoint: bool = False,
    ) -> Tensor:
        """Integers from `low` up to `high`, which only `endpoint` includes. One bound is `high`."""
        low, high = (0, low) if high is None else (low, high)
        most = high if endpoint else high - 1
        return self._draw("integers", _size_of(size, low, high), dtype, low, most)

    def permutation(self, x: Any, axis: int = 0) -> Tensor:
        """A tensor in a random order along a dimension, or the integers below a number."""
        x = arange(x) if np.ndim(x) == 0 else tensor_of(x)
        order = apply("argsort", self._draw("bits", (x.shape[axis],), None))
        return apply("take", x, order, axis=axis)

    def shuffle(self, x: Tensor, axis: int = 0) -> None:
        """Assigns to a tensor a permutation of itself."""
        x[...] = self.permutation(x, axis)

    def choice(self, a: Any, size: Size = None, replace: bool = True, p: Any = None) -> Tensor:
        """Rows of a tensor, or integers below a number, with probabilities in proportion to `p`."""
        rows, shape = arange(a) if np.ndim(a) == 0 else tensor_of(a), _size_of(size)
        if p is not None and np.shape(p) != (len(rows),):
            raise ValueError(
                f"{len(rows)} choices cannot have probabilities of shape {np.shape(p)}"
            )
        if p is not None:
            _check_probabilities(p := tensor_of(p), 1 if replace else math.prod(shape))
        if not replace:
            if math.prod(shape) > len(rows):
                raise ValueError(f"cannot choose {math.prod(shape)} of {len(rows)} without repeats")
            times = self.exponential(size=len(rows)) / (1 if p is None else p)
            return rows[apply("argsort", times)[: math.prod(shape)].reshape(shape)]
        if p is None:
            return rows[self.integers(len(rows), size=shape)]
        ends = apply("cumulative_sum", p, dtype=float)
        return rows[apply("searchsorted", ends[:-1], self.random(shape) * ends[-1], side="right")]

    def __getattr__(self, name: str) -> Any:
        """NumPy's generator draws from the other distributions, with a seed from this stream."""
        if not _is_draw(name):
            raise AttributeError(f"a generator has no attribute {name!r}")
        return functools.partial(self._draw_by_numpy, name)

    def _draw_by_numpy(self, name: str, /, *args: Any, **options: Any) -> Any:
        source = np.random.default_rng(int(self.integers(2**62)))
        return call_numpy(getattr(source, name), *args, **options)


def default_rng(seed: int | Generator | None = None) -> Generator:
    """A generator. All ranks must agree, so without a seed it takes the next of a fixed series.

    >>> bool(ts.random.default_rng(3).random() == ts.random.default_rng(3).random())
    True
    """
    if isinstance(seed, Generator):
        return seed
    if seed is not None:
        return Generator(seed)
    generator, series = Generator(0), module_state().next_seed
    generator.key[...] = series
    series += 1
    return generator


class _State(NamedTuple):
    generator: Generator
    next_seed: Tensor


_states: dict[int, _State] = {}  # by the count of forks, since a child has a new runtime


def module_state() -> _State:
    """`jit` calls it before a trace, in which new tensors would be constants."""
    if _core.count_forks() not in _states:
        _states[_core.count_forks()] = _State(Generator(0), full((), 2**63, uint64))
    return _states[_core.count_forks()]


def _shared() -> Generator:
    return module_state().generator


def seed(seed: int) -> None:
    """Restarts the generator that this module's functions draw from.

    >>> ts.random.seed(3)
    >>> bool(ts.random.random() == ts.random.default_rng(3).random())
    True
    """
    _shared().key[...] = operator.index(seed)
    _shared().counter[...] = 0


def random(size: Size = None, dtype: Any = None) -> Tensor:
    """Uniform in [0, 1).

    >>> bool(ts.all(ts.random.random(100) < 1))
    True
    """
    return _shared().random(size, dtype)


def rand(*shape: int) -> Tensor:
    """`random`, with the extents as its arguments.

    >>> ts.random.rand(2, 3).shape
    (2, 3)
    """
    return _shared().random(shape)


def randn(*shape: int) -> Tensor:
    """Standard normal numbers, with the extents as its arguments.

    >>> ts.random.randn(2, 3).shape
    (2, 3)
    """
    return _shared().standard_normal(shape)


def uniform(low: Any = 0.0, high: Any = 1.0, size: Size = None, dtype: Any = None) -> Tensor:
    """Uniform between two bounds.

    >>> bool(ts.random.uniform(2, 3) >= 2)
    True
    """
    return _shared().uniform(low, high, size, dtype)


def normal(loc: Any = 0.0, scale: Any = 1.0, size: Size = None, dtype: Any = None) -> Tensor:
    """Normal, with mean `loc` and standard deviation `scale`.

    >>> ts.random.normal(size=4, dtype=ts.bf16).dtype
    tessera.bfloat16
    """
    return _shared().normal(loc, scale, size, dtype)


def randint(low: Any, high: Any = None, size: Size = None, dtype: Any = None) -> Tensor:
    """Integers from `low` up to but not including `high`. One bound alone is `high`.

    >>> print(ts.random.randint(5, 6))
    5
    """
    return _shared().integers(low, high, size, dtype)


def permutation(x: Any) -> Tensor:
    """The rows of a tensor, or the integers below a number, in a random order.

    >>> print(ts.sort(ts.random.permutation(3)))
    [0 1 2]
    """
    return _shared().permutation(x)


def choice(a: Any, size: Size = None, replace: bool = True, p: Any = None) -> Tensor:
    """Rows of a tensor, or integers below a number, with probabilities in proportion to `p`.

    >>> print(ts.random.choice([7, 8], 2, p=[0, 1]))
    [8 8]
    """
    return _shared().choice(a, size, replace, p)


def __getattr__(name: str) -> Any:
    """NumPy's own functions here would draw other numbers on each rank, so none is passed on."""
    if name in ("random_sample", "ranf", "sample"):
        return random
    if name == "RandomState":
        return np.random.RandomState
    if not _is_draw(name):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return lambda *args, **options: getattr(_shared(), name)(*args, **options)
