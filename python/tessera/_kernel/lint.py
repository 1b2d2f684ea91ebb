"""Running tsr-lint on a kernel's Tile IR."""

import os
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

from .._task import get_library

FINDINGS = 1  # the exit status of a report that has warnings


def run_lint(text: str, *options: str) -> str:
    """The tool is in the library's build folder, beside the interpreter, or on the PATH."""
    folders = [str(Path(get_library()).parent / "tools"), sysconfig.get_path("scripts")]
    tool = shutil.which("tsr-lint", path=os.pathsep.join(folders + os.get_exec_path()))
    if tool is None:
        raise FileNotFoundError("tsr-lint is not on the PATH; it comes with tessera-runtime")
    with tempfile.NamedTemporaryFile("w", suffix=".mlir", encoding="utf-8") as file:
        print(text, file=file, flush=True)
        run = subprocess.run(
            [tool, *options, file.name],
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
    if run.returncode not in (0, FINDINGS):
        raise ValueError(run.stderr.strip() or f"tsr-lint ended with status {run.returncode}")
    return run.stdout
