"""The sides of a comparison: each array library, eager or compiled, behind one interface.

Each side imports its library when it is made, and raises ImportError if that is missing.
"""

import dataclasses
import functools
import importlib
import types
from collections.abc import Callable
from typing import Any

import numpy as np

Step = Callable[..., Any]


@dataclasses.dataclass
class Side:
    xp: Any  # a namespace with NumPy's names
    asarray: Callable[[Any], Any]
    # Takes a function of arrays, and how many of its first arguments it may overwrite.
    compile: Callable[[Step, int], Step] = lambda step, donated: step
    wait: Callable[[Any], Any] = lambda arrays: None
    is_functional: bool = False  # it is given programs that do not assign
    is_first_rank: bool = True
    warm_up_calls: int = 2  # of a single operation, before it is timed


def numpy_side() -> Side:
    vars(np).setdefault("astype", lambda x, dtype: x.astype(dtype))  # which NumPy 1 lacks
    return Side(np, np.array)


def jax_side() -> Side:
    jax = importlib.import_module("jax")
    jax.config.update("jax_enable_x64", True)
    return Side(
        jax.numpy,
        jax.numpy.array,
        lambda step, donated: jax.jit(step, donate_argnums=range(donated)),
        jax.block_until_ready,
        is_functional=True,
    )


def torch_namespace(torch: Any) -> Any:
    """PyTorch takes NumPy's keywords, but some of its functions have other names or results."""
    renamed = {
        "astype": lambda x, dtype: x.to(dtype),
        "copy": lambda x: x.clone(memory_format=torch.contiguous_format),
        "max": torch.amax,
        "min": torch.amin,
        "power": torch.pow,
        "equal": torch.eq,
        "repeat": lambda x, count, axis: torch.repeat_interleave(x, count, axis),
        "take_along_axis": lambda x, indices, axis: torch.gather(x, axis, indices),
        "pad": lambda x, width: torch.nn.functional.pad(x, (width,) * 2 * x.ndim),
        "roll": lambda x, shift, axis: torch.roll(x, shift, axis),
        "sort": lambda x, axis=-1: torch.sort(x, axis).values,
        "std": lambda x, axis=None: torch.std(x, axis, correction=0),
    }
    return types.SimpleNamespace(**(vars(torch) | renamed))


def torch_side(compiles: bool) -> Side:
    torch = importlib.import_module("torch")
    torch.set_grad_enabled(False)
    side = Side(torch_namespace(torch), torch.tensor, is_functional=compiles)
    if compiles:

        def compiled(step: Step, donated: int) -> Any:
            torch.compiler.reset()
            return torch.compile(step, dynamic=False)

        side.compile = compiled
    return side


def tessera_side(compiles: bool) -> Side:
    ts = importlib.import_module("tessera")
    side = Side(ts, ts.asarray, wait=lambda arrays: ts.runtime.wait())
    side.is_first_rank = ts.runtime.rank() == 0
    if compiles:
        side.compile = lambda step, donated: ts.jit(step)
    else:
        side.warm_up_calls = 16  # it compiles an operation only once that has run for a while
    return side


SIDES: dict[str, Callable[[], Side]] = {
    "numpy": numpy_side,
    "jax": jax_side,
    "torch": functools.partial(torch_side, compiles=False),
    "compile": functools.partial(torch_side, compiles=True),
    "eager": functools.partial(tessera_side, compiles=False),
    "jit": functools.partial(tessera_side, compiles=True),
}
