"""Usage: test_mlp_infer.py TSR_LAUNCH MLP_INFER [CLASS...]

Compares mlp_infer with NumPy. The classes are Cpu and Gpu. They use a small model that is made
here, and also the GPT-2 model whose safetensors file GPT2_MODEL names.
"""

import json
import os
import unittest
from pathlib import Path

from numpy_job import ON_GPU, InFolder, main, np

PUBLISHED = os.environ.get("GPT2_MODEL") and os.path.abspath(os.environ["GPT2_MODEL"])
ROLES = ["c_fc.weight", "c_fc.bias", "c_proj.weight", "c_proj.bias"]

# Of the error's norm, as a fraction of the result's. The reference is of the weights as stored.
TOLERANCE = {"f32": 1e-5, "f16": 1e-3, "bf16": 1e-2}


def write_model(path, tensors):
    header, offset = {}, 0
    for name, x in tensors.items():
        span = [offset, offset + x.nbytes]
        header[name] = {"dtype": f"F{8 * x.itemsize}", "shape": x.shape, "data_offsets": span}
        offset += x.nbytes
    text = json.dumps(header).encode()
    data = b"".join(x.tobytes() for x in tensors.values())
    Path(path).write_bytes(len(text).to_bytes(8, "little") + text + data)


def read_layer(path, layer):
    with open(path, "rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()
    for role in ROLES:
        [entry] = [
            entry for name, entry in header.items() if name.endswith(f"h.{layer}.mlp.{role}")
        ]
        dtype = {"F64": "<f8", "F32": "<f4", "F16": "<f2"}[entry["dtype"]]
        offset = start + entry["data_offsets"][0]
        yield np.memmap(path, dtype, "r", offset, tuple(entry["shape"])).astype("f8")


class Cpu(InFolder):
    def make_model(self, prefix="transformer.", dtype="f4", last=(50,)):
        shapes = zip(ROLES, [(50, 203), (203,), (203, 50), last], strict=True)
        tensors = {role: self.random.normal(0, 0.2, shape).astype(dtype) for role, shape in shapes}
        write_model("model.safetensors", {f"{prefix}h.1.mlp.{r}": x for r, x in tensors.items()})

    def compare(self, model, layer, tokens, ranks, dtype, *more, x_type="f4"):
        w1, b1, w2, b2 = read_layer(model, layer)
        x = self.random.normal(0, 1, (tokens, len(w1)))
        x = x.astype(x_type) if x_type[0] == "f" else np.abs(2 * x).astype(x_type)
        np.save("x.npy", x)
        options = [f"--layer={layer}", "--in=x.npy", "--out=y.npy", f"--dtype={dtype}", *more]
        run = self.launch(ranks, model, *options)
        self.assertEqual(run.returncode, 0, run.stderr)

        h = x @ w1 + b1
        want = h * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3))) / 2 @ w2 + b2
        error = np.linalg.norm(np.load("y.npy") - want) / np.linalg.norm(want)
        print(f"{Path(model).name}, {dtype}, {ranks} ranks: error {error:.1e}")
        self.assertLess(error, TOLERANCE[dtype])

    def test_a_small_model(self):
        self.make_model()
        self.compare("model.safetensors", 1, 37, 3, "f32")
        self.compare("model.safetensors", 1, 1, 1, "bf16", "--tp=60")
        self.make_model(prefix="", dtype="f2")
        self.compare("model.safetensors", 1, 37, 2, "f16", "--tp=5")

    def test_numpys_other_types(self):
        self.make_model(dtype="f8")
        for x_type, dtype in [("f8", "f32"), ("i8", "bf16"), ("i4", "f16"), ("?", "f32")]:
            self.compare("model.safetensors", 1, 9, 1, dtype, x_type=x_type)
        self.assertIn("units in f32", self.launch(1, "model.safetensors", "--layer=1").stdout)

    @unittest.skipUnless(PUBLISHED, "GPT2_MODEL is not set")
    def test_the_published_model(self):
        for ranks, dtype in [(2, "f32"), (3, "f16"), (1, "bf16")]:
            self.compare(PUBLISHED, 0, 1024, ranks, dtype)

    def test_mistakes_are_named(self):
        def refused(message, *arguments):
            run = self.launch(1, "model.safetensors", *arguments)
            self.assertNotEqual(run.returncode, 0)
            self.assertIn(message, run.stderr)

        refused("model.safetensors")
        self.make_model()
        refused("has no tensor h.0.mlp.c_fc.weight")
        refused('--tp takes a number from 1 to 65536, not "0"', "--tp=0")
        np.save("x.npy", np.zeros((3, 49), "f4"))
        refused("x.npy must be a matrix with a row of 50", "--layer=1", "--in=x.npy")
        self.make_model(last=(49,))
        refused("c_proj.bias must be a vector of 50", "--layer=1")


class Gpu(Cpu):
    env = ON_GPU


if __name__ == "__main__":
    main()
