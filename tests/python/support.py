"""Running Python programs as jobs. TESSERA_TEST_LAUNCHER names tsr-launch."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import textwrap
import unittest
from pathlib import Path

LAUNCHER = os.environ.get("TESSERA_TEST_LAUNCHER", str(Path(sys.executable).parent / "tsr-launch"))
PRELUDE = """\
import gc, os, sys, threading, time
import numpy as np
import tessera as ts
from tessera import Region, dist, read, read_write, reduce_sum, write
"""


def needs(module):
    return unittest.skipUnless(importlib.util.find_spec(module), f"{module} is not installed")


def random_spec(random, axes, dims):
    """A layout in which most of the mesh's axes split a dimension."""
    parts = [[] for _ in range(dims)]
    for axis in random.sample(axes, len(axes)):
        if dims and random.random() < 0.8:
            random.choice(parts).append(axis)
    return ",".join("+".join(part) or "*" for part in parts)


class JobTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.program = self.folder / "program.py"

    def command(self, text, ranks=0, options=()):
        self.program.write_text(PRELUDE + textwrap.dedent(text))
        launch = [LAUNCHER, "-n", str(ranks), *options] if ranks else []
        return [*launch, sys.executable, str(self.program)]

    def start(self, command, **env):
        kept = {k: v for k, v in os.environ.items() if not k.startswith("TSR_")}
        job = subprocess.Popen(
            command,
            cwd=self.folder,
            env=kept | {"TSR_GPU": "off"} | env,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        self.enterContext(job)
        self.addCleanup(job.kill)
        return job

    def job(self, text, ranks=0, options=(), *, fails=False, **env):
        """Runs a program alone or on some ranks, and returns all that it printed."""
        job = self.start(self.command(text, ranks, options), **env)
        out, err = job.communicate(timeout=90)
        self.assertEqual(job.returncode != 0, fails, out + err)
        return out + err

    def stats(self, text, ranks, **env):
        self.job(text, ranks, TSR_STATS="stats.json", **env)
        return json.loads((self.folder / "stats.json").read_text())

    def line(self, text):
        """The place of the program's line that has this text, as messages give it."""
        lines = self.program.read_text().splitlines()
        (number,) = (n for n, line in enumerate(lines, 1) if text in line)
        return f"program.py:{number}"


def main():
    """Exits with 77, which means skipped, if every test was."""
    result = unittest.main(exit=False).result
    if not result.wasSuccessful():
        sys.exit(1)
    sys.exit(77 if len(result.skipped) >= result.testsRun else 0)
