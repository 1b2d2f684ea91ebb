"""Optimisers. Their state, step count and rate are tensors, so `jit` never freezes them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import _trees
from ._creation import full, zeros_like
from ._dtypes import DType, float32, float64, int64
from ._elementwise import minimum, sqrt
from ._tensor import Tensor
from ._types import astype

__all__ = [
    "AdamW", "Optimizer", "SGD", "clip_by_norm",
]  # fmt: skip


def _wide_type(x: Tensor) -> DType:
    return float32 if x.dtype.itemsize < 4 else x.dtype


def _moment(x: Tensor) -> Tensor:
    """Zeros that are laid out as `x` is, so that an update sends nothing."""
    placement = x._placement()
    if placement.mesh is None or "all_ranks" in placement.spec:
        return zeros_like(x, _wide_type(x))
    return Tensor._create(
        dtype=_wide_type(x).code, shape=x.shape, mesh=placement.mesh, spec=placement.spec
    )


def clip_by_norm(gradients: Any, max_norm: Any) -> Any:
    """Scales nested gradients down, if the Euclidean norm of them all together exceeds `max_norm`.

    >>> clipped = ts.optim.clip_by_norm({"w": ts.asarray([3.0]), "b": ts.asarray([4.0])}, 1.0)
    >>> print(clipped["w"].round(4), clipped["b"].round(4))
    [0.6] [0.8]
    """
    leaves: list[Tensor] = []
    structure = _trees.flatten(gradients, leaves)
    wide = [each.astype(_wide_type(each)) for each in leaves]
    factor = minimum(max_norm / (sqrt(sum((each * each).sum() for each in wide)) + 1e-6), 1)
    return _trees.unflatten(structure, [(each * factor).astype(each.dtype) for each in leaves])


class Optimizer:
    """Updates in place the tensors of `params`, which may be nested dicts, lists and tuples.

    `state` has all that it keeps, by name, as `checkpoint` and `restore` take it.
    """

    def __init__(self, params: Any, lr: float, moments: tuple[str, ...]) -> None:
        self._params: list[Tensor] = []
        self._outline = _trees.outline(_trees.flatten(params, self._params, _trees.ARRAYS))
        if {isinstance(x, Tensor) and x.dtype.kind == "f" for x in self._params} != {True}:
            raise TypeError("an optimiser needs tensors of floating-point types")
        self.state = {"lr": full((), lr, float64), "step": full((), 0, int64)}
        for number, each in enumerate(self._params):
            self.state |= {f"{name}.{number}": _moment(each) for name in moments}

    @property
    def lr(self) -> Tensor:
        """The learning rate. Assign a number or a tensor to it."""
        return self.state["lr"]

    @lr.setter
    def lr(self, rate: Any) -> None:
        self.state["lr"][...] = rate

    def update(self, gradients: Any) -> None:
        """Takes one step. `gradients` has the structure of `params`."""
        leaves: list[Tensor] = []
        if _trees.outline(_trees.flatten(gradients, leaves, _trees.ARRAYS)) != self._outline:
            raise ValueError("the gradients do not have the structure of the parameters")
        for x, gradient in zip(self._params, leaves, strict=True):
            if gradient.shape != x.shape:
                raise ValueError(
                    f"a parameter of shape {x.shape} has a gradient of {gradient.shape}"
                )
        self.state["step"][...] = self.state["step"] + 1
        for number, (x, gradient) in enumerate(zip(self._params, leaves, strict=True)):
            wide = _wide_type(x)
            direction = self._direction(number, x.astype(wide), astype(gradient, wide))
            x[...] = x - self.lr.astype(wide) * direction

    def _direction(self, number: int, x: Tensor, gradient: Tensor) -> Any:
        raise NotImplementedError


class SGD(Optimizer):
    """Gradient descent, by PyTorch's formulas.

    >>> w = ts.ones(2)
    >>> ts.optim.SGD([w], lr=0.25).update([ts.asarray([1.0, 2.0])])
    >>> print(w)
    [0.75 0.5 ]
    """

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        *,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(params, lr, ("velocity",) if momentum else ())
        self._momentum, self._weight_decay, self._nesterov = momentum, weight_decay, nesterov

    def _direction(self, number: int, x: Tensor, gradient: Tensor) -> Any:
        if self._weight_decay:
            gradient = gradient + self._weight_decay * x
        if not self._momentum:
            return gradient
        velocity = self.state[f"velocity.{number}"]
        velocity[...] = self._momentum * velocity + gradient
        return gradient + self._momentum * velocity if self._nesterov else velocity


class AdamW(Optimizer):
    """Adam with decoupled weight decay, by PyTorch's formulas and with its defaults.

    `weight_decay` may be a function, which gives the decay of each parameter.

    >>> w = ts.ones(2)
    >>> ts.optim.AdamW({"w": w}, lr=0.25, weight_decay=0).update({"w": ts.asarray([3.0, -9.0])})
    >>> print(w.round(6))
    [0.75 1.25]
    """

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float | Callable[[Tensor], float] = 1e-2,
    ) -> None:
        if not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"the betas must be at least 0 and below 1, not {betas}")
        super().__init__(params, lr, ("mean", "square"))
        self._betas, self._eps = betas, eps
        self._decays = [
            weight_decay(x) if callable(weight_decay) else weight_decay for x in self._params
        ]

    def _direction(self, number: int, x: Tensor, gradient: Tensor) -> Any:
        mean, square = self.state[f"mean.{number}"], self.state[f"square.{number}"]
        first, second = self._betas
        mean[...] = first * mean + (1 - first) * gradient
        square[...] = second * square + (1 - second) * (gradient * gradient)
        unbias = [(1 / (1 - beta ** self.state["step"])).astype(x.dtype) for beta in self._betas]
        spread = sqrt(square * unbias[1]) + self._eps
        return mean * unbias[0] / spread + self._decays[number] * x
