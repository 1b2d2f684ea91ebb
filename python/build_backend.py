"""How pip builds the package: meson-python builds it, and auditwheel adds linked libraries."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import mesonpy  # type: ignore
from mesonpy import build_sdist, get_requires_for_build_sdist, get_requires_for_build_wheel

__all__ = [
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
]

# UCX's modules link these, which must match the host's drivers. UCX passes over a module whose
# libraries the host lacks.
DRIVERS = (
    "ibverbs rdmacm mlx5 efa cuda cudart nvidia-ml gdrapi xpmem amdhip64 hsa-runtime64".split()
)


def build_wheel(
    wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None
) -> str:
    with tempfile.TemporaryDirectory() as work:
        plain = Path(work, mesonpy.build_wheel(work, config_settings))
        excluded = [f"--exclude=lib{name}.so*" for name in DRIVERS]
        excluded.append("--exclude=libuct_*.so*")  # the modules themselves, which link each other
        repair = [
            "repair",
            "--no-update-tags",
            *excluded,
            "--wheel-dir",
            f"{work}/whole",
            str(plain),
        ]
        subprocess.run([sys.executable, "-m", "auditwheel", *repair], check=True)
        (whole,) = Path(work, "whole").iterdir()
        shutil.move(whole, Path(wheel_directory, whole.name))
        return whole.name
