"""Usage: test_formats.py TSR_LAUNCH TRANSCODE

Files that NumPy writes, and sharded models, must come back unchanged from a load and a save.
"""

import json
import os
import struct
import subprocess
import sys
import tempfile
import unittest
import warnings
import zipfile
from pathlib import Path

try:
    import numpy as np
except ImportError:
    print("skipped: there is no NumPy")
    sys.exit(77)

LAUNCH, TRANSCODE = map(os.path.abspath, sys.argv[1:3])
INDEX = "model.safetensors.index.json"


def counting(shape, dtype="i4"):
    return np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape)


def write_safetensors(path, tensors):
    """`tensors` maps each name to the format's name for its type, and an array."""
    header, data = {}, b""
    for name, (dtype, array) in tensors.items():
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    text = json.dumps(header).encode()
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + data)


def write_index(path, weight_map):
    Path(path).write_text(json.dumps({"metadata": {"total_size": 1}, "weight_map": weight_map}))


class Formats(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(folder.name)

    def run_job(self, *args, ranks=1):
        launcher = [LAUNCH, "-n", str(ranks)] if ranks > 1 else []
        return subprocess.run(
            [*launcher, TRANSCODE, *args], capture_output=True, text=True, timeout=60, check=False
        )

    def assert_loads(self, path, arrays, how="", ranks=1):
        job = self.run_job(path, how, ranks=ranks)
        self.assertEqual(job.returncode, 0, job.stderr)
        self.assertEqual([line.split(":")[0] for line in job.stdout.split()], sorted(arrays))
        for number, name in enumerate(sorted(arrays)):
            got, want = np.load(f"{number}.npy"), arrays[name]
            self.assertEqual((got.shape, got.dtype), (want.shape, want.dtype.newbyteorder("=")))
            self.assertEqual(got.tobytes(), want.astype(got.dtype).tobytes(), name)

    def assert_refused(self, path, reason):
        job = self.run_job(path)
        self.assertEqual(job.returncode, 1, job.stderr)
        self.assertIn(reason, job.stderr)

    def test_every_type_stored_and_deflated(self):
        codes = "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16 >u8 >c8 >c16".split()
        arrays = {code: counting((5, 7), code) for code in codes}
        for code in codes[-2:] + ["c8", "c16"]:
            arrays[code] *= 1 - 2j
        arrays["u8"] -= 1
        arrays["bf16"] = counting((3, 2), "u2").view("V2")
        arrays["é/long"] = counting((3, 200000))
        for save in np.savez, np.savez_compressed:
            save("in.npz", **arrays)
            self.assert_loads("in.npz", arrays, ranks=3)

    def test_up_to_eight_dimensions_in_either_order(self):
        random = np.random.default_rng(1)
        arrays = {"empty": counting((2, 3, 0, 1, 2))}
        for n in range(45):
            array = counting(random.choice([1, 2, 3, 4, 6], n % 9, p=[0.2, 0.3, 0.3, 0.1, 0.1]))
            arrays[f"a{n}"] = array.copy("C" if n < 9 else "F")
        np.savez("in.npz", **arrays)
        for how in "", "reversed", "flat":
            self.assert_loads("in.npz", arrays, how, ranks=2)
        np.save("in.npy", arrays["a17"])
        self.assert_loads("in.npy", {"": arrays["a17"]})
        np.save("in.npy", counting((1,) * 9))
        self.assert_refused("in.npy", "9 dimensions, and the limit is 8")

    def test_eight_bit_floats(self):
        bits = counting((2, 2, 4, 4, 4), "u1")
        write_safetensors("in", {"a": ("F8_E4M3", bits), "b": ("F8_E5M2", bits)})
        self.assertEqual(self.run_job("in").stdout.split(), ["a:f8_e4m3", "b:f8_e5m2"])
        saved = Path("1.safetensors").read_bytes()
        self.assertIn(b'"dtype":"F8_E5M2","shape":[2,2,4,4,4]', saved)
        self.assertEqual(saved[-256:], bits.tobytes())

    def test_damaged_archives(self):
        noise = np.random.default_rng(2).integers(0, 256, 50000, "u1")
        for save, reason in (np.savez, "its checksum"), (np.savez_compressed, "CRC error"):
            save("in.npz", w=noise)
            whole = bytearray(Path("in.npz").read_bytes())
            Path("short.npz").write_bytes(whole[:30000])
            self.assert_refused("short.npz", "truncated")
            whole[30000] ^= 1
            Path("in.npz").write_bytes(whole)
            self.assert_refused("in.npz", reason)

    def test_other_archives(self):
        np.savez("objects.npz", w=np.array([{}]))
        self.assert_refused("objects.npz", 'array "w": it holds pickled')
        np.save("w.npy", counting((4,)))
        whole = Path("w.npy").read_bytes()
        for members, reason in [
            ([("archive/data.pkl", b"")], "PyTorch"),
            ([("w.npy", whole), ("w.npy", whole)], 'two tensors named "w"'),
            ([("w.npy", whole[:-1])], "header calls for"),
            ([("w.npy", b"")], "truncated"),
        ]:
            with zipfile.ZipFile("in.zip", "w") as archive, warnings.catch_warnings():
                warnings.simplefilter("ignore")
                for name, data in members:
                    archive.writestr(name, data)
            self.assert_refused("in.zip", reason)

    def make_model(self):
        arrays = {"a": counting((4, 5)), "b": counting((3,)) + 7, "c": counting(())}
        os.mkdir("model")
        write_safetensors("model/1.safetensors", {n: ("I32", arrays[n]) for n in "ca"})
        write_safetensors("model/2.safetensors", {"b": ("I32", arrays["b"])})
        self.shards = {"a": "1.safetensors", "b": "2.safetensors", "c": "1.safetensors"}
        return arrays

    def test_a_model_by_its_folder_or_index(self):
        arrays = self.make_model()
        self.assert_loads("model", arrays)
        write_safetensors("model/consolidated.safetensors", {"a": ("I32", counting((1,)))})
        self.assert_refused("model", 'two tensors named "a", and no index')
        write_index(f"model/other.{INDEX}", self.shards)
        self.assert_loads("model/", arrays, ranks=2)
        write_index(f"model/third.{INDEX}", {})
        self.assert_refused("model", "give the path of one")
        write_index(f"model/{INDEX}", self.shards)
        self.assert_loads("model", arrays)
        os.chdir("model")
        self.assert_loads(INDEX, arrays)

    def test_a_model_whose_files_are_all_links(self):
        arrays = self.make_model()
        write_index(f"model/{INDEX}", self.shards)
        os.mkdir("snapshot")
        for number, name in enumerate(os.listdir("model")):
            os.rename(f"model/{name}", f"model/blob{number}")
            os.symlink(f"../model/blob{number}", f"snapshot/{name}")
        self.assert_loads("snapshot", arrays)
        self.assert_loads(f"snapshot/{INDEX}", arrays)

    def test_bad_indexes(self):
        self.make_model()
        write_safetensors("model.safetensors", {"a": ("I32", counting((1,)))})
        os.symlink("../model.safetensors", "model/link")
        os.symlink("..", "model/up")
        np.save("model/a.npy", counting((1,)))
        for shard, reason in [
            ("../model.safetensors", "outside its folder"),
            (os.path.abspath("model.safetensors"), "outside its folder"),
            ("link", "leads outside"),
            ("up/model.safetensors", "leads outside"),
            ("3.safetensors", 'shard "3.safetensors": No such file'),
            ("2.safetensors", "does not have it"),
            ("a.npy", "not a safetensors file"),
            (INDEX, "not safetensors"),
            (7, "no file name"),
        ]:
            write_index(f"model/{INDEX}", {"a": shard})
            self.assert_refused("model", reason)
        for text, reason in ('{"weight_map":\n{', "on line 2"), ("{}", '"weight_map"'):
            Path("index").write_text(text)
            self.assert_refused("index", reason)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
