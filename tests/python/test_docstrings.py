"""Runs the examples in the package's docstrings and in the manual."""

import contextlib
import doctest
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import numpy as np
from support import JobTest, main

import tessera as ts

MANUAL = Path(__file__).parents[2] / "docs/python.md"


class Examples(JobTest):
    def test_every_public_function_has_an_example(self):
        for module in ts, ts.dist, ts.fft, ts.linalg, ts.nn, ts.random, ts.runtime:
            for name in module.__all__:
                if inspect.isfunction(function := getattr(module, name)):
                    with self.subTest(name):
                        self.assertIn(">>>", function.__doc__ or "")

    def test_the_docstrings(self):
        names = {name: getattr(ts, name) for name in ts.__all__ if name not in ("print", "bool")}
        names |= {"np": np, "ts": ts}
        found = [f"tessera.{module.name}" for module in pkgutil.iter_modules(ts.__path__)]
        with contextlib.chdir(self.folder):
            for module in map(importlib.import_module, ["tessera", *found]):
                with self.subTest(module.__name__):
                    result = doctest.testmod(module, globs=names, optionflags=doctest.ELLIPSIS)
                    self.assertEqual(result.failed, 0)

    def test_the_manual(self):
        """Its blocks make one program. A comment after ts.print is what that prints."""
        blocks = re.findall(r"^```python\n(.*?)^```$", MANUAL.read_text(), re.M | re.S)
        first = [block for block in blocks if "set_mapper" in block]
        text = "".join(first + [block for block in blocks if block not in first])
        wanted = "".join(re.findall(r"ts\.print\(.*  # (.*\n)", text))
        self.assertTrue(wanted)
        for ranks in 0, 3:
            self.assertEqual(self.job(text, ranks), wanted)
            (self.folder / "run.safetensors").unlink()

    def test_the_other_pages(self):
        pages = "tensors arrays python-tutorial kernel-tutorial coming-from-python ../README"
        for name in pages.split():
            page = (MANUAL.parent / f"{name}.md").read_text()
            text = "".join(re.findall(r"^```python\n(.*?)^```$", page, re.M | re.S))
            with self.subTest(name):
                printed = re.sub(r"(?m)^tessera: (tun|compil).*\n", "", self.job(text, 2))
                self.assertEqual(printed, "".join(re.findall(r"print\(.*  # (.*\n)", text)))


if __name__ == "__main__":
    main()
