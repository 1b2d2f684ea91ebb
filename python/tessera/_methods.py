"""The methods of a tensor that are NumPy's functions."""

from __future__ import annotations

from typing import Any

from . import _core


class Methods:
    """A base class of Tensor."""

    __slots__ = ()
    __array_ufunc__ = None  # so that NumPy never gathers a tensor unasked

    @property
    def T(self: Any) -> Any:
        """A view with the dimensions in the opposite order."""
        return _core.apply("permute_dims", self, axes=tuple(reversed(range(self.ndim))))
