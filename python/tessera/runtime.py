"""The job that this process is a rank of. Each function starts the runtime, but `set_mapper`."""

from __future__ import annotations

import atexit
import builtins
import contextlib
import os
import signal
import sys
from typing import TYPE_CHECKING, Any

from . import _core

if TYPE_CHECKING:
    from ._mapper import Mapper

__all__ = [
    "has_gpu",
    "is_dry_run",
    "print",
    "rank",
    "rank_count",
    "set_mapper",
    "stop_requested",
    "wait",
]


def rank() -> int:
    """This process's number in the job. A task may call it too.

    >>> ts.runtime.rank()
    0
    """
    return _core.describe()[0]


def rank_count() -> int:
    """The number of processes in the job.

    >>> ts.runtime.rank_count()
    1
    """
    return _core.describe()[1]


def has_gpu() -> bool:
    """Whether this rank drives a GPU through CUDA.

    >>> size = 4096 if ts.runtime.has_gpu() else 256
    """
    return _core.describe()[2]


def is_dry_run() -> bool:
    """Whether this is `tsr-launch --dry-run`, where no task runs and reads give zeros.

    >>> ts.runtime.is_dry_run()
    False
    """
    return _core.describe()[3]


def wait() -> None:
    """Blocks until all launched work has ended on every rank. Every rank calls it.

    >>> ts.runtime.wait()
    """
    _core.wait()


def stop_requested() -> bool:
    """Whether the job has been asked to stop, as by SIGTERM. Every rank calls it in each step.

    >>> if ts.runtime.stop_requested():
    ...     ts.checkpoint("run.safetensors", {"u": u})
    """
    return _core.stop_requested()


def set_mapper(mapper: Mapper) -> None:
    """Makes the runtime use this mapper, unless TSR_MAPPER names another. It must come first.

    >>> x = ts.zeros(3)
    >>> ts.runtime.set_mapper(ts.Mapper())
    Traceback (most recent call last):
    RuntimeError: set_mapper must come before the runtime starts...
    """
    from ._mapper import install

    install(mapper)


def print(*values: object, **options: Any) -> None:
    """Like the built-in `print`, but every rank evaluates the values, and only rank 0 prints.

    >>> ts.print("total:", ts.asarray(2.5))
    total: 2.5
    """
    texts = [str(value) for value in values]
    if rank() == 0:
        builtins.print(*texts, **options)


def _abandon(error: BaseException) -> None:
    """Leaves the job without waiting for its work."""
    if not _core.abandon():
        return
    # A Python task is running, and would crash when the interpreter ended beneath it.
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()
    if isinstance(error, KeyboardInterrupt):
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    os._exit(1)


def _end() -> None:
    if not _core.has_runtime():
        return
    # An interactive session also sets last_value, for exceptions that did not end it.
    error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    ended_program = getattr(sys, "last_traceback", None) is not None and _is_outermost()
    if error and ended_program and (isinstance(error, KeyboardInterrupt) or rank_count() > 1):
        _abandon(error)
        return
    try:
        _core.finalize()
    except KeyboardInterrupt as interrupt:
        _core.fail_at_exit()
        _abandon(interrupt)
    except Exception as failure:
        builtins.print(f"tessera: {failure}", file=sys.stderr)
        _core.fail_at_exit()


def _is_outermost() -> bool:
    """Whether the last exception left the main module, and was not just recorded by a tool."""
    frame = sys.last_traceback.tb_frame  # type: ignore[union-attr]
    return frame.f_back is None and frame.f_globals.get("__name__") in ("__main__", "runpy")


_core.set_package_folder(os.path.join(os.path.dirname(__file__), ""))
atexit.register(_end)
