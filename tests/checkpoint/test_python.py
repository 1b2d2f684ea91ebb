"""Usage: test_python.py TSR_LAUNCH HEAT SAVER VERSION_1_FILE CLASS

Reads checkpoints as docs/files.md defines them: the class Plain with the standard library
alone, and Package with the safetensors package. Exits with 77 if that is not installed.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import unittest
import zlib
from pathlib import Path

LAUNCH, HEAT, SAVER, VERSION_1 = (os.path.abspath(path) for path in sys.argv[1:5])


class Case(unittest.TestCase):
    def save(self, *command):
        directory = self.enterContext(tempfile.TemporaryDirectory())
        subprocess.run([LAUNCH, "-n", "3", *command], cwd=directory, check=True, timeout=60)
        return Path(directory, "saved.safetensors")


class Plain(Case):
    def test_checksums(self):
        for path in Path(VERSION_1), self.save(SAVER, "save", "4", "2"):
            file = path.read_bytes()
            start = 8 + int.from_bytes(file[:8], "little")
            header = json.loads(file[8:start])
            metadata = header.pop("__metadata__")
            self.assertEqual(metadata["tessera.checkpoint"], "1")
            blank = re.sub(rb'(?<="tessera.header_crc32":")\w{8}', b"0" * 8, file[:start], count=1)
            self.assertEqual(metadata["tessera.header_crc32"], f"{zlib.crc32(blank):08x}")
            self.assertIn("__state__", header)
            for name, tensor in header.items():
                lo, hi = tensor["data_offsets"]
                found = zlib.crc32(file[start + lo : start + hi])
                self.assertEqual(metadata["tessera.crc32." + name], f"{found:08x}")


class Package(Case):
    def test_a_plate(self):
        path = self.save(HEAT, "--size=200", "--steps=12", "--checkpoint=saved.safetensors")
        with safetensors.safe_open(path, "numpy") as file:
            u = file.get_tensor("u")
            self.assertEqual((u.shape, u.dtype, u[-1, -1]), ((200, 200), "float64", 1))
            self.assertEqual(file.metadata()["tessera.crc32.u"], f"{zlib.crc32(u):08x}")
            self.assertEqual(file.get_tensor("__state__").view("<i8").tolist(), [12])

    def test_every_type(self):
        tensors = dict(safetensors.deserialize(self.save(SAVER, "save", "4", "1").read_bytes()))
        found = {name: (tensor["dtype"], tensor["shape"]) for name, tensor in tensors.items()}
        self.assertEqual(len(found), 19)
        self.assertEqual(found["types.bf16"], ("BF16", [211]))
        self.assertEqual(found["four"], ("U8", [2, 11, 29, 27, 5]))
        self.assertEqual(found["empty.range"], ("I64", [4, 0, 2]))


if __name__ == "__main__":
    if sys.argv[5] == "Package":
        try:
            import safetensors  # type: ignore[import-not-found]
        except ImportError:
            print("skipped: the safetensors package is not installed")
            sys.exit(77)
    unittest.main(argv=[sys.argv[0], sys.argv[5]])
