"""What the tests share that compare an example with NumPy. Their arguments are TSR_LAUNCH, the
example, and any classes to run. They exit with 77 if there is no NumPy, or if all were skipped.
"""

import os
import subprocess
import sys
import tempfile
import unittest

try:
    import numpy as np
except ImportError:
    print("NumPy is not installed")
    sys.exit(77)

LAUNCH, EXAMPLE = (os.path.abspath(path) for path in sys.argv[1:3])
ON_GPU = {"TSR_GPU": "on", "TSR_NCCL": "shared"}


class InFolder(unittest.TestCase):
    """Each test has an empty folder, and the same random numbers."""

    env = {"TSR_GPU": "off"}

    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(directory.name)
        self.random = np.random.default_rng(1)
        may_skip = self.env["TSR_GPU"] == "on" and os.environ.get("TSR_GPU") != "on"
        if may_skip and self.launch(1, "--help").returncode != 0:
            self.skipTest("there is no GPU")

    def launch(self, ranks, *arguments, wrapper=(), **env):
        launcher = [LAUNCH, "-n", str(ranks)] if ranks > 1 else []
        return subprocess.run(
            [*launcher, *wrapper, EXAMPLE, *arguments],
            env={**os.environ, **self.env, **env},
            capture_output=True,
            text=True,
            timeout=240,
        )


def main():
    result = unittest.main(argv=[sys.argv[0], *sys.argv[3:]], exit=False, verbosity=2).result
    sys.exit(not result.wasSuccessful() or 77 * (len(result.skipped) == result.testsRun))
